#pragma once

#include <new>

#include "base/error.h"
#include "trace/label.h"

namespace strobe::runtime {

// Throws an Error that adds to `cause` what takes the most memory in a Run with these sizes.
[[noreturn]] void fail_naming_holders(const char* cause, const trace::PlanLabel& plan,
                                      std::span<const int64_t> values, int64_t weight_bytes);

// Runs `body`, and does that if memory runs out.
template <typename Body>
void naming_holders(const trace::PlanLabel& plan, std::span<const int64_t> values,
                    int64_t weight_bytes, const Body& body) {
  try {
    body();
  } catch (const OutOfMemory& error) {
    fail_naming_holders(error.what(), plan, values, weight_bytes);
  } catch (const std::bad_alloc&) {
    fail_naming_holders("Strobe ran out of host memory; use smaller inputs", plan, values,
                        weight_bytes);
  }
}

}  // namespace strobe::runtime

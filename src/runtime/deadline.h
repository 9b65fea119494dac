#pragma once

#include <string_view>

#include "trace/clock.h"

namespace strobe::runtime {

// When a Run must stop. By default it never has to.
class Deadline {
 public:
  static constexpr const char* kKey = "strobe.deadline_ms";

  Deadline() = default;
  // From now, by the value of the run option.
  explicit Deadline(std::string_view milliseconds);

  bool is_set() const { return allowed_ms_ > 0; }
  // Throws if it has passed.
  void check() const {
    if (is_set()) check_clock();
  }

 private:
  void check_clock() const;

  double allowed_ms_ = 0;
  int64_t start_ns_ = 0;
};

}  // namespace strobe::runtime

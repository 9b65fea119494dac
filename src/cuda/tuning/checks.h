#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "cuda/codegen/launch.h"
#include "runtime/backend.h"

namespace strobe::cuda {

class Device;

// Tries kernels on the user's card before they are trusted. A verdict holds for a kernel's source,
// whatever its sizes, and is kept on disk for that card and driver. Safe to use from any thread,
// with the context current.
class KernelChecks {
 public:
  explicit KernelChecks(Device& device) : device_(device) {}

  // Whether both leave the same in the buffer `result`, but for rounding. They run on made-up
  // numbers in memory of their own. Without room for that the answer is no, for this time.
  bool passes(const KernelLaunch& kernel, const std::function<KernelLaunch()>& reference,
              int result, const Target& target, const runtime::Queue& queue);

 private:
  bool agree(const KernelLaunch& kernel, const KernelLaunch& reference, int result,
             const Target& target, const runtime::Queue& queue);

  Device& device_;
  std::mutex mutex_;
  std::map<std::string, bool> verdicts_;  // By source.
};

}  // namespace strobe::cuda

#pragma once

#include <vector>

#include "cuda/api/gpu.h"
#include "trace/record.h"

namespace strobe::cuda {

// Times steps by CUDA events between them, for when there is no CUPTI. It never throws: a failure
// costs only the times. Used by one thread at a time, with the context current.
class StepTimer {
 public:
  explicit StepTimer(const Gpu& gpu) : gpu_(gpu) {}

  // Before step `index`, and once more after the last. Index 0 starts afresh.
  void mark(size_t index, CUstream stream) noexcept;
  // Waits for the last mark, which ties the marks to the host's clock. Empty if anything failed.
  trace::StepTimes read() noexcept;

 private:
  const Gpu& gpu_;
  std::vector<Owned<CUevent>> events_;
  bool is_sound_ = false;
};

}  // namespace strobe::cuda

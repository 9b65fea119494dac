#pragma once

#include <memory>

#include "cuda/cupti/callers.h"

// The process's one client of CUPTI, which serves every session. CUPTI is loaded by the first
// subscription, and traces only while there is one. It is never finalised: that has crashed
// processes that use CUDA graphs.
namespace strobe::cuda {

class Subscription {
 public:
  // Throws, with the reason, if CUPTI is absent, another tool's, or fails.
  explicit Subscription(std::shared_ptr<trace::Recorder> recorder);
  // Delivers what is outstanding first.
  ~Subscription();
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

  // Delivers the records of all work that has finished.
  void collect() noexcept;

 private:
  std::shared_ptr<trace::Recorder> recorder_;
};

// 0 while nothing is traced, and another number each time that tracing starts. Loads nothing.
uint64_t tracing_epoch();

Callers& callers();

}  // namespace strobe::cuda

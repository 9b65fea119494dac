#pragma once

#include <functional>
#include <memory>

#include "ort/api.h"
#include "ort/provider/session_state.h"

namespace strobe::ort {

// ORT's own kernels drive If, Loop and Scan, and their bodies are ordinary partitions. This is what
// they need of the device. It must outlive the kernels.
struct ControlFlow {
  std::shared_ptr<SessionState> state;
  // Within the device's memory, in the order of `stream`.
  std::function<void(void* to, const void* from, int64_t bytes, void* stream)> copy;
};

void add_control_flow_kernels(Ort::KernelRegistry& registry, const char* provider,
                              ControlFlow& device);

}  // namespace strobe::ort

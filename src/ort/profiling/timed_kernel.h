#pragma once

#include "ort/api.h"
#include "ort/provider/session_state.h"

namespace strobe::ort {

// Has a recording time each execution of a kernel that ORT made for an If, Loop or Scan. `state`
// must outlive the kernel's Runs.
void time_kernel(OrtKernelImpl& kernel, Ort::ConstKernelInfo info, const SessionState& state);

}  // namespace strobe::ort

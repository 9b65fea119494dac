#pragma once

#include "cuda/libraries/cudnn_plans.h"
#include "cuda/runtime/compiler.h"

namespace strobe::cuda {

// By cuDNN's fused operation. cuDNN compiles a kernel for each shape, so the plan is kept in the
// compiler's disk cache. Throws if cuDNN fails. The call is for a frame of `stream`.
std::optional<LibraryCall> find_attention(const Attention& attention, CudnnPlans& plans,
                                          CUstream stream, Compiler& compiler);

}  // namespace strobe::cuda

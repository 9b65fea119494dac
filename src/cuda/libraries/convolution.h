#pragma once

#include "cuda/libraries/cudnn_plans.h"

namespace strobe::cuda {

// By cuDNN's backend graph API. Throws if cuDNN is missing, fails or refuses the description.
// The call is for a frame of `stream`.
std::optional<LibraryCall> find_convolution(const Convolution& convolution, CudnnPlans& plans,
                                            CUstream stream, bool use_tf32);

}  // namespace strobe::cuda

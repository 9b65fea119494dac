#pragma once

#include "cuda/codegen/launch.h"

// Generated kernels for what a library leaves undone. A convolution's filters must be dense and
// channels-last, except for filter_kernel, which makes them so.
namespace strobe::cuda {

// The epilogue alone, in place on the result.
KernelLaunch epilogue_kernel(const plan::MatMulCall& call, const Target& target);
KernelLaunch epilogue_kernel(const plan::ConvCall& call, const Target& target);

// Writes the filters, times the scale if there is one, to the start of `buffer`.
KernelLaunch filter_kernel(const plan::ConvCall& call, int buffer, const Target& target);

}  // namespace strobe::cuda

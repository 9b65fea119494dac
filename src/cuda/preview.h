#pragma once

#include "cuda/runtime/compiler.h"
#include "runtime/session.h"

namespace strobe::cuda {

// Describes, as JSON, what a GPU of the option plan_for_arch would launch. Kernels are compiled for
// real, and the libraries are assumed to take every call. Needs NVRTC, but no driver.
runtime::Preview make_preview(const runtime::Options& options, Warn warn);

}  // namespace strobe::cuda

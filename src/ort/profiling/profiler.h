#pragma once

#include "cuda/api/gpu.h"
#include "ort/api.h"
#include "runtime/options.h"

namespace strobe::ort {

// Adds events to ORT's own profile. ORT makes one for every session, profiled or not, and one for
// each profiled Run, and releases it. `session` is only compared; `gpu` is null on the CPU.
OrtEpProfilerImpl* make_profiler(const void* session, const cuda::Gpu* gpu,
                                 const runtime::Options& options);

// One that times the nodes of other providers, and traces what they queue on any GPU.
OrtEpProfilerImpl* make_observing_profiler(const void* observer, const runtime::Options& options);

}  // namespace strobe::ort

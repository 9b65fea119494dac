#pragma once

#include <memory>

#include "cuda/api/gpu.h"
#include "ort/provider/provider.h"

namespace strobe::ort {

inline constexpr const char* kGpuProvider = "StrobeExecutionProvider";

// A provider that also gives ORT the session's allocator, streams and copy kernels.
std::unique_ptr<Provider> make_gpu_provider(const cuda::Gpu& gpu, const OrtSessionOptions& options,
                                            const OrtLogger& logger);

}  // namespace strobe::ort

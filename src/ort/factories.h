#pragma once

#include "ort/api.h"

namespace strobe::ort {

// One for each provider name: ORT cannot choose by policy among a GPU and a CPU under one name.
OrtEpFactory make_cpu_factory() noexcept;
OrtEpFactory make_gpu_factory() noexcept;
OrtEpFactory make_observer_factory() noexcept;

// The first GPU again, for onnxruntime-genai. A library that is registered under this name offers
// nothing else.
inline constexpr const char* kGenaiProvider = "WebGpuExecutionProvider";
OrtEpFactory make_genai_factory() noexcept;

// What all have in common. It describes a device that needs no allocator, copies or streams.
OrtEpFactory make_plain_factory() noexcept;

}  // namespace strobe::ort

#pragma once

#include <optional>

#include "cuda/action.h"

// A plan's calls in the terms of NVIDIA's libraries, with `fused` as their epilogue. Each gives
// nothing if the library's interface cannot express the call.
namespace strobe::cuda {

std::optional<Gemm> gemm_of(const plan::MatMulCall& call, const plan::Epilogue& fused,
                            const Target& target);

// The filters must be dense and channels-last. `zeros` is a buffer that can serve as a bias.
std::optional<Convolution> convolution_of(const plan::ConvCall& call, const plan::Epilogue& fused,
                                          int zeros, const Target& target);

std::optional<Attention> attention_of(const plan::AttentionCall& call, const Target& target);

}  // namespace strobe::cuda

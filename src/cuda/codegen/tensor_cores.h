#pragma once

#include "plan/passes/passes.h"

// What Strobe's own kernels can take, for the passes that shape a plan to them.
namespace strobe::cuda {

// It has mma.sync for TF32 and bfloat16, in the shapes that these kernels use.
inline constexpr int kFirstWithMma = 80;

bool suits_decode_attention(const plan::AttentionForm& form);
bool suits_flash_attention(const plan::AttentionForm& form, int architecture, bool use_tf32);
bool suits_nibble_kernel(DType codes, int64_t block, DType type, int architecture);

}  // namespace strobe::cuda

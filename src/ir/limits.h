#pragma once

#include <cstdint>

// What Strobe refuses to plan or run, so that it answers at once instead of exhausting the
// machine. docs/models.md lists them for users.
namespace strobe::ir {

// Of a model's tensor, as in NumPy. Planning a tensor takes time quadratic in its rank.
inline constexpr int kMaxAxes = 64;

// Of any value, stored or not. Its bytes and strides then have room in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// Of one kernel. A fused tensor needs no memory, so nothing else would stop a Run of hours.
inline constexpr int64_t kMaxPointsOnHost = int64_t{1} << 38;
// A convolution without cuDNN is a kernel too, and an image decoder's has 2^37 for each image.
inline constexpr int64_t kMaxPointsOnGpu = int64_t{1} << 43;

// Of the key size of linear attention. One warp of a GPU holds a column of its state.
inline constexpr int64_t kMaxStateRows = 4096;

// Of one graph. Planning takes about a kilobyte for each.
inline constexpr int kMaxValues = 1 << 21;

// The elements of all the tensors that one plan computes on its tape.
inline constexpr int64_t kMaxEvaluated = 1 << 22;

}  // namespace strobe::ir

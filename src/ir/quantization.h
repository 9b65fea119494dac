#pragma once

#include "ir/builder.h"

// Builders that go between numbers and their codes. Scales and zero points broadcast to their data.
namespace strobe::ir {

Tensor unpack(Tensor bytes, DType type, Shape shape);
Tensor dequantize(Tensor codes, Tensor zero, std::optional<Tensor> scale, Dequantize blocks = {});

// `x` rounded, moved by the zero point and saturated to its type. A float's zero point must be 0.
Tensor saturate(Tensor x, Tensor zero);
// Unless it `saturates`, what is too large becomes infinity, or NaN in a type that has none.
Tensor to_float8(Tensor x, DType type, bool saturates);

// The others are plain arithmetic.

// The fields of each byte, from the low bits up, as i32 along a new last axis.
Tensor unpack_bits(Tensor bytes, int bits);
// codes - zero, in f32.
Tensor less_zero_point(Tensor codes, Tensor zero);
// Each element of a scale or zero point `block` times along an axis, up to `extent`.
Tensor repeat_blocks(Tensor parameter, int axis, int64_t block, Size extent);

}  // namespace strobe::ir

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

// How bytes were quantised, with one scale and one zero point that are literals.
struct Coding {
  Tensor reals;
  DType type;
  double scale, zero;
};
std::optional<Coding> coding_of(Tensor codes);

// A scalar, or a vector over a contraction's channels, as what broadcasts to its result.
Tensor along_channels(Tensor x, const Value& contraction);
// The result of a contraction of codes that has these operands, given its unscaled sums.
Tensor scale_sums(Tensor sums, const Value& contraction, const std::vector<Tensor>& operands);

// The one number that a literal or a weight holds everywhere, if there is one.
std::optional<double> uniform_value(Tensor x);

// The others are plain arithmetic.

// The fields of each byte, from the low bits up, as i32 along a new last axis.
Tensor unpack_bits(Tensor bytes, int bits);
// The same for codes of any type, in their order, as the f32 numbers that they are.
Tensor unpack_numbers(Tensor bytes, DType codes);
// codes - zero, in f32. Unless it `reads_codes`, it may go back to the floats that they came from.
Tensor less_zero_point(Tensor codes, Tensor zero, bool reads_codes);
// Each element of a scale or zero point `block` times along an axis, up to `extent`.
Tensor repeat_blocks(Tensor parameter, int axis, int64_t block, Size extent);

}  // namespace strobe::ir

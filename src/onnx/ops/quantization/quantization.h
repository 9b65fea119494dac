#pragma once

#include "onnx/compose.h"

// What the quantised operators share. Scales and zero points broadcast against their data.
namespace strobe::onnx {

// An input that has one element, as a scalar.
Tensor scalar_input(const Call& call, int input);
// A zero point, or a zero of `type` if the node leaves it out.
Tensor zero_point(const Call& call, int input, DType type);

// `x` rounded, moved by the zero point and saturated to its type.
Tensor saturate(Tensor x, Tensor zero);
// x - zero, in float.
Tensor less_zero_point(Tensor x, Tensor zero);
// (x - zero) * scale, in float.
Tensor dequantize(Tensor x, Tensor scale, Tensor zero);

struct Quantized {
  Tensor values, scale, zero;
};
// To uint8, over the tensor's own range widened to include 0.
Quantized quantize_dynamically(Tensor x);

// The exact int32 matrix product of (a - a_zero) and (b - b_zero), which have 8 bits. A zero point
// that is a vector belongs to the rows of `a` or the columns of `b`.
Tensor integer_matmul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero);
// The same product of the real numbers that the operands stand for, in float.
Tensor scaled_matmul(const Quantized& a, const Quantized& b);

}  // namespace strobe::onnx

#pragma once

#include "ir/quantization.h"
#include "onnx/compose.h"

// What the quantised operators share.
namespace strobe::onnx {

// The accuracy_level that lets activations be rounded to 8 bits. The other levels permit floats of
// fewer bits, which the option `precision` decides.
inline constexpr int64_t kInt8Accuracy = 4;

// An input that has one element, as a scalar.
Tensor scalar_input(const Call& call, int input);
// A zero point, or a zero of `type` if the node leaves it out.
Tensor zero_point(const Call& call, int input, DType type);

struct Quantized {
  Tensor values, scale, zero;
};
// To uint8, over the tensor's own range widened to include 0.
Quantized quantize_dynamically(Tensor x);

// The matmul of the real numbers that the operands stand for, in float. Its sums are exact. A zero
// point or scale that is a vector belongs to the rows of `a` or the columns of `b`.
Tensor scaled_matmul(const Quantized& a, const Quantized& b);

}  // namespace strobe::onnx

// Matmuls and convolutions of 8-bit codes, whose sums are scaled afterwards.

#include "onnx/geometry.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

// A vector is put along `axis`; anything else broadcasts as it is.
Tensor parameter_along(Tensor parameter, int axis, int rank) {
  if (element_count(parameter.shape()).is(1)) return reshape(parameter, {});
  return parameter.rank() == 1 && axis >= 0 ? along_axis(parameter, axis, rank) : parameter;
}

Tensor centred(Tensor codes, Tensor zero, int axis) {
  return dequantize(codes, parameter_along(zero, axis, codes.rank()), std::nullopt);
}

Tensor integer_matmul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
  const Tensor left = centred(a, a_zero, a.rank() - 2);
  return numpy_matmul(left, centred(b, b_zero, b.rank() - 1));
}

Tensor integer_convolution(const Node& node, Tensor input, Tensor input_zero, Tensor weights,
                           Tensor weight_zero) {
  require_rank(input, "the input", 3, kAnyCount);
  require_rank(weights, input.rank(), "the weights");
  return apply_operator("Conv", {centred(input, input_zero, 1), centred(weights, weight_zero, 0)},
                        node.attributes);
}

// The integers of inputs `first` to `first + 2`: values, scale and zero point.
Quantized quantized_input(Call& x, int first) {
  return {x[first], widen(x[first + 1]), zero_point(x, first + 2, x[first].type())};
}

Tensor scale_of_product(const Quantized& a, const Quantized& b) {
  return parameter_along(widen(a.scale), a.values.rank() - 2, a.values.rank()) *
         parameter_along(widen(b.scale), 0, 1);
}

Tensor times_scale(Tensor sums, Tensor scale) {
  return cast(sums, DType::F32) * broadcast(scale, sums.shape());
}

// The output's scale and zero point are the inputs `first` and `first + 1`. The scales are combined
// first, as ORT does, since the order decides which way a near tie is rounded.
Tensor requantize(Call& x, Tensor sums, Tensor scale, int first) {
  return saturate(times_scale(sums, scale / widen(scalar_input(x, first))),
                  scalar_input(x, first + 1));
}

Tensor matmul_integer(Call& x) {
  return integer_matmul(x[0], zero_point(x, 2, x[0].type()), x[1], zero_point(x, 3, x[1].type()));
}

Tensor conv_integer(Call& x) {
  return integer_convolution(x.node(), x[0], zero_point(x, 2, x[0].type()), x[1],
                             zero_point(x, 3, x[1].type()));
}

Tensor qlinear_matmul(Call& x) {
  const Quantized a = quantized_input(x, 0);
  const Quantized b = quantized_input(x, 3);
  return requantize(x, integer_matmul(a.values, a.zero, b.values, b.zero), scale_of_product(a, b),
                    6);
}

Tensor qlinear_conv(Call& x) {
  const int rank = x[0].rank();
  const bool channels_last = x.node().flag("channels_last") && rank > 2;
  const Tensor input = channels_last ? move_axis(x[0], rank - 1, 1) : x[0];
  Tensor sums = integer_convolution(x.node(), input, scalar_input(x, 2), x[3], x[5]);
  if (x.has(8)) sums = with_channel_bias(sums, x[8]);
  const Tensor result = requantize(x, sums, scalar_input(x, 1) * parameter_along(x[4], 1, rank), 6);
  return channels_last ? move_axis(result, 1, rank - 1) : result;
}

Tensor qgemm(Call& x) {
  const auto matrix = [&](int first, const char* name, const char* transposed) {
    require_rank(x[first], 2, name);
    Quantized operand = quantized_input(x, first);
    if (x.node().flag(transposed)) operand.values = transpose(operand.values, {1, 0});
    return operand;
  };
  const Quantized a = matrix(0, "A", "transA");
  const Quantized b = matrix(3, "B", "transB");
  Tensor sums = integer_matmul(a.values, a.zero, b.values, b.zero);
  if (x.has(6)) sums = sums + broadcast(x[6], sums.shape());
  const Tensor scale = scale_of_product({a.values, a.scale * x.node().real("alpha", 1), a.zero}, b);
  return is_float(x.output_type()) ? times_scale(sums, scale) : requantize(x, sums, scale, 7);
}

Tensor plus_bias(Call& x, Tensor product, int bias) {
  return x.has(bias) ? product + broadcast(widen(x[bias]), product.shape()) : product;
}

Tensor matmul_integer_to_float(Call& x) {
  const Quantized a{x[0], x[2], zero_point(x, 4, x[0].type())};
  return plus_bias(x, scaled_matmul(a, {x[1], x[3], zero_point(x, 5, x[1].type())}), 6);
}

Tensor dynamic_quantize_matmul(Call& x) {
  return plus_bias(x, scaled_matmul(quantize_dynamically(x[0]), quantized_input(x, 1)), 4);
}

}  // namespace

Tensor scaled_matmul(const Quantized& a, const Quantized& b) {
  return times_scale(integer_matmul(a.values, a.zero, b.values, b.zero), scale_of_product(a, b));
}

Operators integer_matmul_operators() {
  const std::vector<std::string_view> window{"auto_pad",     "dilations", "group",
                                             "kernel_shape", "pads",      "strides"};
  std::vector<std::string_view> window_and_layout = window;
  window_and_layout.emplace_back("channels_last");
  return {
      {"MatMulInteger", matmul_integer},
      {"ConvInteger", conv_integer, window},
      {"QLinearMatMul", qlinear_matmul},
      {"QLinearConv", qlinear_conv, window},
      with_counts(9, 1, {"com.microsoft.QLinearConv", qlinear_conv, window_and_layout}),
      with_counts(9, 1, {"com.microsoft.QGemm", qgemm, {"alpha", "transA", "transB"}}),
      with_counts(7, 1, {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float}),
      with_counts(5, 1, {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul}),
  };
}

}  // namespace strobe::onnx

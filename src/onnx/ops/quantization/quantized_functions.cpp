// The com.microsoft operators that dequantise their inputs, apply a float operator and quantise
// its result.

#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

Tensor scalar_zero(Call& x, int input, DType type) {
  return x.has(input) ? scalar_input(x, input) : x.builder().number(type, 0);
}

// Inputs `first` to `first + 2` are values, their scale and their zero point.
Tensor real_input(Call& x, int first) {
  return dequantize(x[first], scalar_zero(x, first + 2, x[first].type()),
                    scalar_input(x, first + 1));
}

// Inputs `first` and `first + 1` are the output's scale and zero point.
Tensor quantized_output(Call& x, Tensor result, int first) {
  return saturate(result / scalar_input(x, first), scalar_zero(x, first + 1, x.output_type()));
}

// The float operator has this one's name, less the prefix, and its attributes.
Tensor apply_float_form(Call& x, const std::vector<Tensor>& inputs) {
  const size_t prefix = std::string_view("QLinear").size();
  return apply_operator(x.node().op.substr(prefix), inputs, x.node().attributes);
}

Tensor qlinear_unary(Call& x) {
  return quantized_output(x, apply_float_form(x, {real_input(x, 0)}), 3);
}

Tensor qlinear_arithmetic(Call& x) {
  return quantized_output(x, apply_float_form(x, {real_input(x, 0), real_input(x, 3)}), 6);
}

Tensor qlinear_average_pool(Call& x) {
  const int last = x[0].rank() - 1;
  if (!x.node().flag("channels_last") || last < 2) return qlinear_unary(x);
  const Tensor result = apply_float_form(x, {move_axis(real_input(x, 0), last, 1)});
  return quantized_output(x, move_axis(result, 1, last), 3);
}

// The mean of few integers is often a tie, so this keeps to ORT's order of operations.
Tensor qlinear_global_average_pool(Call& x) {
  require_rank(x[0], "the input", 3, kAnyCount);
  const int first = x.node().flag("channels_last") ? 1 : 2;
  const std::vector<int> axes = ir::axis_range(first, first + x[0].rank() - 2);
  const Size count = element_count(std::span(x[0].shape()).subspan(first, axes.size()));
  const Tensor total = sum(cast(less_zero_point(x[0], scalar_input(x, 2), true), DType::I32), axes);
  const Tensor scale =
      scalar_input(x, 1) / (scalar_input(x, 3) * size_as(x.builder(), count, DType::F32));
  return saturate(cast(total, DType::F32) * scale, scalar_input(x, 4));
}

Tensor qlinear_softmax(Call& x) {
  if (x.node().integer("opset") >= 13) return qlinear_unary(x);
  // Before opset 13 a row is the given axis and all that follow it.
  const int64_t axis = normal_axis(x.node().integer("axis", -1), x[0].rank());
  const Tensor rows = apply_operator("Flatten", {real_input(x, 0)}, {{"axis", axis}});
  return quantized_output(x, reshape(apply_operator("Softmax", {rows}), x[0].shape()), 3);
}

Tensor qlinear_concat(Call& x) {
  std::vector<Tensor> parts;
  for (int first = 2; x.has(first); first += 3) parts.push_back(real_input(x, first));
  require(!parts.empty(), "there is nothing to join");
  return quantized_output(x, apply_float_form(x, parts), 0);
}

Tensor qlinear_where(Call& x) {
  return quantized_output(x, select(x[0], real_input(x, 1), real_input(x, 4)), 7);
}

}  // namespace

Operators quantized_functions_operators() {
  return {
      with_counts(8, 1, {"com.microsoft.QLinearAdd", qlinear_arithmetic}),
      with_counts(8, 1, {"com.microsoft.QLinearMul", qlinear_arithmetic}),
      with_counts(5, 1, {"com.microsoft.QLinearSigmoid", qlinear_unary}),
      with_counts(5, 1, {"com.microsoft.QLinearLeakyRelu", qlinear_unary, {"alpha"}}),
      with_counts(5, 1, {"com.microsoft.QLinearSoftmax", qlinear_softmax, {"axis", "opset"}}),
      with_counts(5, 1,
                  {"com.microsoft.QLinearGlobalAveragePool",
                   qlinear_global_average_pool,
                   {"channels_last"}}),
      with_counts(5, 1,
                  {"com.microsoft.QLinearAveragePool",
                   qlinear_average_pool,
                   {"auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape",
                    "pads", "strides"}}),
      with_counts(kAnyCount, 1, {"com.microsoft.QLinearConcat", qlinear_concat, {"axis"}}),
      with_counts(9, 1, {"com.microsoft.QLinearWhere", qlinear_where}),
  };
}

}  // namespace strobe::onnx

// Matrix products and convolutions of 8-bit integers.
//
// They run as float products, which every device does fast. That is exact: an operand less its
// zero point has 9 bits, which even TF32 holds, and the depth is cut into parts whose sums stay
// within the 24 bits of a float. The parts are then added as integers.

#include <algorithm>

#include "onnx/geometry.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

constexpr int64_t kLargestExactSum = int64_t{1} << 24;

// An operand less its zero point, as floats.
struct Centred {
  Tensor values;
  int64_t largest;  // No element has a greater magnitude.
};

// The greatest distance from the zero point to an end of its type.
int64_t largest_offset(Tensor zero) {
  const int64_t low = lowest(zero.type()).integer;
  const int64_t high = highest(zero.type()).integer;
  const auto from = [&](Scalar at) { return std::max(at.integer - low, high - at.integer); };
  if (const auto* literal = zero.value().as<ir::Literal>()) return from(literal->value);
  const auto* constant = zero.value().as<ir::Constant>();
  if (constant == nullptr) return high - low;
  const Block bytes = constant->weight->bytes();
  int64_t largest = 0;
  for (int64_t i = 0; i < constant->weight->elements(); ++i) {
    largest = std::max(largest, from(read_scalar(zero.type(), bytes.get(), i)));
  }
  return largest;
}

// A vector is put along `axis`; anything else broadcasts as it is.
Tensor parameter_along(Tensor parameter, int axis, int rank) {
  if (element_count(parameter.shape()).is(1)) return reshape(parameter, {});
  return parameter.rank() == 1 && axis >= 0 ? along_axis(parameter, axis, rank) : parameter;
}

Centred centred_operand(Tensor x, Tensor zero, int axis) {
  return {less_zero_point(x, parameter_along(zero, axis, x.rank())), largest_offset(zero)};
}

int64_t exact_depth(const Centred& a, const Centred& b) {
  return kLargestExactSum / (a.largest * b.largest);
}

// `x` with one axis as two: parts, and at most `most` elements in each. The last part is filled
// with zeros, unless a few more parts divide the axis evenly.
Tensor cut_into_parts(Tensor x, int axis, int64_t most) {
  const Size extent = x.extent(axis);
  Size length = most;
  if (extent.is_static()) {
    length = ceil_div(extent, ceil_div(extent, most));
    for (int64_t even = most; even * 2 > most; --even) {
      if (extent.sample() % even != 0) continue;
      length = even;
      break;
    }
  }
  const Size parts = ceil_div(extent, length);
  Shape shape = x.shape();
  shape[axis] = parts * length;
  const Tensor padded = pad(x, Shape(shape.size()), shape, like(x, 0));
  shape[axis] = length;
  shape.insert(shape.begin() + axis, parts);
  return reshape(padded, shape);
}

// `x` with the axes from `first` to before `end` replaced by others that hold as many elements.
Tensor replace_axes(Tensor x, int first, int end, const Shape& extents) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), extents.begin(),
               extents.end());
  return reshape(x, shape);
}

Tensor as_integers(Tensor x) { return cast(x, DType::I32); }

Tensor float_convolution(Tensor x, Tensor filters, const Attributes& attributes) {
  const Tensor result = apply_operator("Conv", {x, filters}, attributes);
  const auto* call = result.value().as<ir::Conv>();
  if (call == nullptr) return result;
  ir::Conv conv = *call;
  conv.exact = true;
  return result.builder().add(conv, {x, filters}, result.type(), result.shape());
}

// Each part of a group's input channels becomes a group of its own.
Tensor integer_convolution(const Node& node, Tensor input, Tensor input_zero, Tensor weights,
                           Tensor weight_zero) {
  const int64_t groups = node.integer("group", 1);
  require(weights.rank() > 2 && input.rank() == weights.rank() && groups > 0 &&
              input.extent(1) == weights.extent(1) * groups &&
              floor_div(weights.extent(0), groups) * groups == weights.extent(0),
          "input {} and weights {} do not fit {} group(s)", describe(input.shape()),
          describe(weights.shape()), groups);
  const Centred x = centred_operand(input, input_zero, 1);
  const Centred w = centred_operand(weights, weight_zero, 0);
  const Size channels = weights.extent(1);
  const int64_t taps = element_count(std::span(weights.shape()).subspan(2)).pin();
  const int64_t most = exact_depth(x, w) / std::max<int64_t>(taps, 1);
  if (channels <= most) return as_integers(float_convolution(x.values, w.values, node.attributes));
  if (most == 0) {
    return apply_operator("Conv", {as_integers(x.values), as_integers(w.values)}, node.attributes);
  }

  const Size outputs = floor_div(weights.extent(0), groups);
  const Tensor inputs = cut_into_parts(replace_axes(x.values, 1, 2, {groups, channels}), 2, most);
  const Tensor filters = cut_into_parts(replace_axes(w.values, 0, 1, {groups, outputs}), 2, most);
  const int64_t parts = inputs.extent(2).pin();
  Attributes attributes = node.attributes;
  attributes["group"] = groups * parts;
  const Tensor partial = float_convolution(
      replace_axes(inputs, 1, 4, {inputs.extent(3) * groups * parts}),
      replace_axes(move_axis(filters, 2, 1), 0, 3, {outputs * groups * parts}), attributes);
  const Tensor total = sum(replace_axes(as_integers(partial), 1, 2, {groups, parts, outputs}), {2});
  return replace_axes(total, 1, 4, {weights.extent(0)});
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

Tensor integer_matmul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
  const Centred left = centred_operand(a, a_zero, a.rank() - 2);
  const Centred right = centred_operand(b, b_zero, b.rank() - 1);
  if (a.rank() < 2 || b.rank() < 2) {
    return numpy_matmul(as_integers(left.values), as_integers(right.values));
  }
  // Also checks the shapes, while they are still the user's.
  const Tensor whole = matmul(left.values, right.values);
  const int64_t most = exact_depth(left, right);
  if (a.shape().back() <= most) return as_integers(whole);

  // With the parts outermost, a batch that shares its weights is still one tall matrix.
  const int rank = whole.rank();
  const auto parts = [&](Tensor x, int axis) {
    return move_axis(cut_into_parts(replace_axes(x, 0, 0, Shape(rank - x.rank(), 1)), axis, most),
                     axis, 0);
  };
  const Tensor partial = matmul(parts(left.values, rank - 1), parts(right.values, rank - 2));
  return squeeze(sum(as_integers(partial), {0}), {0});
}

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

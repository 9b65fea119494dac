// Operators whose every output element depends on one element of each input.

#include <cmath>
#include <limits>

#include "ir/quantization.h"
#include "onnx/call.h"

namespace strobe::onnx {
namespace {

template <ScalarOp Op>
Tensor direct(Call& x) {
  return map(Op, x.inputs());
}

template <ScalarOp Op>
Tensor real_function(Call& x) {
  return map(Op, {as_real(x[0])});
}

template <ScalarOp Op>
Tensor variadic(Call& x) {
  Tensor result = x[0];
  for (int input = 1; x.has(input); ++input) result = binary(Op, result, x[input]);
  return result;
}

Tensor to_output_type(Call& x) {
  const DType type = x.output_type();
  return is_float8(type) ? to_float8(x[0], type, x.node().flag("saturate", true))
                         : cast(x[0], type);
}

Tensor power(Call& x) {
  const auto* literal = x[1].value().as<ir::Literal>();
  const auto exponent_is = [&](int n) {
    return literal != nullptr &&
           (is_float(x[1].type()) ? literal->value.real == n : literal->value.integer == n);
  };
  const Tensor base = broadcast(x[0], broadcast_shape(x[0].shape(), x[1].shape()));
  if (exponent_is(2)) return base * base;
  if (exponent_is(3)) return base * base * base;
  const auto as_integers = [&](Tensor exponent) {
    return binary(ScalarOp::Pow, cast(base, DType::I64), cast(exponent, DType::I64));
  };
  if (!is_float(base.type()) && !is_float(x[1].type())) return as_integers(x[1]);
  // A float cannot tell whether a large integer is odd.
  const bool fits_a_float =
      is_float(x[1].type()) ||
      (literal != nullptr && std::abs(static_cast<double>(literal->value.integer)) <= 0x1p24);
  const Tensor real = fits_a_float ? as_real(base) : cast(base, DType::F64);
  const Tensor exponent = cast(x[1], real.type());
  const Tensor result = binary(ScalarOp::Pow, real, exponent);
  if (is_float(base.type())) return result;
  const Tensor is_whole = equal(exponent, floor(exponent)) & less(abs(exponent), 0x1p62);
  return select(is_whole, as_integers(exponent), cast(result, DType::I64));
}

Tensor sign_of(Tensor x) { return select(less(0, x), 1, select(less(x, 0), -1, x)); }

// ONNX has no atan2, so exporters write Atan of a Div and then settle the quadrant. Where that
// divides 0 by 0 or infinity by infinity, atan2 has an answer, and the model was trained with it.
Tensor arc_tangent(Call& x) {
  Tensor slope = x[0];
  const ir::Value& value = slope.value();
  // Other operators' formulas end in a division too.
  if (value.is_map(ScalarOp::Div) &&
      (*x.builder().graph().nodes)[value.origins.back()].op == "Div") {
    const Tensor rise = slope.operand(0);
    const Tensor run = slope.operand(1);
    slope = select(equal(abs(rise), abs(run)), sign_of(rise) * sign_of(run), slope);
  }
  return map(ScalarOp::Atan, {as_real(slope)});
}

Tensor modulo(Call& x) {
  const Tensor rest = binary(ScalarOp::Rem, x[0], x[1]);
  if (x.node().flag("fmod")) return rest;
  const Tensor has_divisors_sign = equal(rest, 0) | equal(less(rest, 0), less(x[1], 0));
  return select(has_divisors_sign, rest, rest + x[1]);
}

Tensor clip(Call& x) {
  Tensor result = x[0];
  if (x.node().version < 11) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    return clamp(result, x.node().real("min", -kLargest), x.node().real("max", kLargest));
  }
  // ORT takes a vector of one for a scalar.
  const auto bound = [&](int input) {
    return result.rank() == 0 ? reshape(x[input], {}) : x[input];
  };
  if (x.has(1)) result = maximum(result, bound(1));
  return x.has(2) ? minimum(result, bound(2)) : result;
}

Tensor is_infinite(Call& x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor result = x.builder().number(DType::Bool, 0, x[0].shape());
  if (x.node().flag("detect_positive", true)) result = result | equal(x[0], kInfinity);
  if (x.node().flag("detect_negative", true)) result = result | equal(x[0], -kInfinity);
  return result;
}

Tensor bitwise_not(Call& x) {
  const DType type = x[0].type();
  const Scalar ones{.integer = lowest(type).integer | highest(type).integer};
  return binary(ScalarOp::BitXor, x[0], x.builder().literal(type, ones));
}

Tensor bit_shift(Call& x) {
  const bool left = x.node().text("direction", "") == "LEFT";
  return binary(left ? ScalarOp::ShiftLeft : ScalarOp::ShiftRight, x[0], x[1]);
}

// Between integers of one width a cast keeps the bits.
Tensor bit_cast(Call& call) {
  const DType type = call.output_type();
  Tensor x = call[0];
  require(byte_size(type) == byte_size(x.type()), "{} and {} differ in width", x.type(), type);
  if (is_float(type) == is_float(x.type())) return cast(x, type);
  const DType bits = byte_size(type) == sizeof(int32_t) ? DType::I32 : DType::I64;
  if (is_float(type)) x = cast(x, bits);
  const ir::Map keep_bits{ScalarOp::Reinterpret};
  return cast(call.builder().add(keep_bits, {x}, is_float(type) ? type : bits, x.shape()), type);
}

std::string refuse_narrow_floats(const Model& model, const Node& node) {
  for (const int id : {node.input(0), node.output(0)}) {
    const DType type = model.values[id].type.value_or(DType::F32);
    if (is_float(type) && bit_width(type) < 32) {
      return "kernels compute 8- and 16-bit floats as floats, and do not keep their bits; "
             "feed the tensor as integers, or cast it to float first";
    }
  }
  return "";
}

Tensor dropout(Call& x) {
  // Before opset 12 the mask is unspecified outside training; ORT's CPU provider gives zeros.
  x.set(1, x.builder().number(DType::Bool, x.node().version < 12 ? 0 : 1, x[0].shape()));
  return x[0];
}

std::string refuse_training(const Model& model, const Node& node) {
  if (node.input(2) == kAbsent) return "";
  const ir::WeightPtr& mode = model.values[node.input(2)].weight;
  const bool off = mode && read_scalar(mode->type(), mode->bytes().get()).integer == 0;
  return off ? "" : "training_mode is not the constant false; export the model in evaluation mode";
}

Operator folding(std::string_view name, Tensor (*lower)(Call&),
                 std::vector<std::string_view> attributes = {}) {
  return {name, lower, std::move(attributes), {}, Folds::Integers};
}

}  // namespace

Operators elementwise_operators() {
  return {
      folding("Identity", [](Call& x) { return x[0]; }),
      // Both attributes concern only 8-bit floats, which are declined by type.
      folding("Cast", to_output_type, {"to", "saturate", "round_mode"}),
      folding("CastLike", to_output_type, {"saturate", "round_mode"}),
      {.name = "Dropout",
       .lower = dropout,
       .attributes = {"ratio", "seed"},
       .refuse = refuse_training,
       .declines = "training mode"},

      folding("Add", direct<ScalarOp::Add>),
      folding("Sub", direct<ScalarOp::Sub>),
      folding("Mul", direct<ScalarOp::Mul>),
      folding("Div", direct<ScalarOp::Div>),
      folding("Neg", direct<ScalarOp::Neg>),
      folding("Abs", direct<ScalarOp::Abs>),
      folding("Mod", modulo, {"fmod"}),
      folding("Min", variadic<ScalarOp::Min>),
      folding("Max", variadic<ScalarOp::Max>),
      folding("Clip", clip, {"min", "max"}),
      folding("Sign", [](Call& x) { return sign_of(x[0]); }),
      {"Sum", variadic<ScalarOp::Add>},
      {"Mean",
       [](Call& x) {
         return variadic<ScalarOp::Add>(x) / static_cast<double>(x.node().inputs.size());
       }},
      {"Pow", power},
      {"Reciprocal", [](Call& x) { return 1 / x[0]; }},

      {"Floor", real_function<ScalarOp::Floor>},
      {"Ceil", real_function<ScalarOp::Ceil>},
      {"Round", real_function<ScalarOp::Round>},
      {"Sqrt", real_function<ScalarOp::Sqrt>},
      {"Exp", real_function<ScalarOp::Exp>},
      {"Log", real_function<ScalarOp::Log>},
      {"Erf", real_function<ScalarOp::Erf>},
      {"Tanh", real_function<ScalarOp::Tanh>},
      {"Sin", real_function<ScalarOp::Sin>},
      {"Cos", real_function<ScalarOp::Cos>},
      {"Tan", real_function<ScalarOp::Tan>},
      {"Asin", real_function<ScalarOp::Asin>},
      {"Acos", real_function<ScalarOp::Acos>},
      {"Atan", arc_tangent},
      {"Sinh", real_function<ScalarOp::Sinh>},
      {"Cosh", real_function<ScalarOp::Cosh>},
      {"Asinh", real_function<ScalarOp::Asinh>},
      {"Acosh", real_function<ScalarOp::Acosh>},
      {"Atanh", real_function<ScalarOp::Atanh>},

      {"BitwiseAnd", direct<ScalarOp::BitAnd>},
      {"BitwiseOr", direct<ScalarOp::BitOr>},
      {"BitwiseXor", direct<ScalarOp::BitXor>},
      {"BitwiseNot", bitwise_not},
      {.name = "BitShift",
       .lower = bit_shift,
       .attributes = {"direction"},
       .refuse =
           [](const Model&, const Node& node) {
             return unless_one_of(node, "direction", {"LEFT", "RIGHT"});
           },
       .declines = "an unknown direction"},
      {.name = "BitCast",
       .lower = bit_cast,
       .attributes = {"to"},
       .refuse = refuse_narrow_floats,
       .declines = "8- and 16-bit floats"},

      folding("Equal", direct<ScalarOp::Equal>),
      folding("Less", direct<ScalarOp::Less>),
      folding("LessOrEqual", direct<ScalarOp::LessEqual>),
      folding("Greater", [](Call& x) { return less(x[1], x[0]); }),
      folding("GreaterOrEqual", [](Call& x) { return less_equal(x[1], x[0]); }),
      folding("Not", [](Call& x) { return !x[0]; }),
      folding("And", [](Call& x) { return x[0] & x[1]; }),
      folding("Or", [](Call& x) { return x[0] | x[1]; }),
      folding("Xor", [](Call& x) { return !equal(x[0], x[1]); }),
      folding("Where", direct<ScalarOp::Select>),
      {"IsNaN", [](Call& x) { return !equal(x[0], x[0]); }},
      {"IsInf", is_infinite, {"detect_positive", "detect_negative"}},
  };
}

}  // namespace strobe::onnx

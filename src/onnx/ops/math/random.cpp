// The random operators. An element's bits are a function of its position and of the node's key, so
// they fuse like any map, and depend on neither the device nor the threads.

#include <bit>
#include <cmath>
#include <numbers>

#include "ir/routines.h"
#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

// SplitMix64's output for each counter: 64 bits for each element. The `part`s of `parts` are
// independent.
Tensor random_bits(Call& x, const Shape& shape, int part = 0, int parts = 1) {
  ir::Builder& builder = x.builder();
  const auto word = [&](uint64_t bits) {
    return builder.literal(DType::U64, {.integer = std::bit_cast<int64_t>(bits)});
  };
  Affine position = ir::row_major_address(ir::specialise(shape));
  for (Size& stride : position.strides) stride = stride * parts;
  position.offset = part;
  const auto folded = [](Tensor z, int shift) {
    return binary(ScalarOp::BitXor, z, shift_right(z, shift));
  };
  Tensor z =
      cast(builder.iota(position, shape), DType::U64) * word(0x9E37'79B9'7F4A'7C15) + x.key();
  z = folded(z, 30) * word(0xBF58'476D'1CE4'E5B9);
  z = folded(z, 27) * word(0x94D0'49BB'1331'11EB);
  return folded(z, 31);
}

// The highest `count` bits, as a fraction in [0, 1).
Tensor fraction(Tensor bits, int count, DType type) {
  const Tensor whole = cast(shift_right(bits, 64 - count), count < 32 ? DType::I32 : DType::I64);
  return cast(whole, type) * std::ldexp(1.0, -count);
}

// As finely as f32 or f64 can hold all of them.
Tensor unit_uniform(Tensor bits, DType type) {
  return fraction(bits, type == DType::F64 ? 53 : 24, type);
}

// The greatest number of a float type that is below `limit`.
double just_below(double limit, DType type) {
  uint64_t bits = 0;
  auto* const bytes = reinterpret_cast<std::byte*>(&bits);
  write_scalar(type, {.real = limit}, bytes);
  if (read_scalar(type, bytes).real < limit) return read_scalar(type, bytes).real;
  const uint64_t sign = uint64_t{1} << (bit_width(type) - 1);
  bits = bits == 0 ? sign + 1 : (bits & sign) != 0 ? bits + 1 : bits - 1;
  return read_scalar(type, bytes).real;
}

Shape drawn_shape(Call& x) {
  require(is_float(x.output_type()), "the result must be of floats, not {}; set dtype",
          x.output_type());
  return x.has(0) ? x[0].shape() : x.sizes("shape");
}

Tensor random_uniform(Call& x) {
  const double low = x.node().real("low", 0);
  const double high = x.node().real("high", 1);
  const Tensor unit =
      unit_uniform(random_bits(x, drawn_shape(x)), arithmetic_type(x.output_type()));
  const Tensor drawn = unit * (high - low) + low;
  // Rounding must not reach the end, which is left out.
  return low < high ? minimum(drawn, just_below(high, x.output_type())) : drawn;
}

// By the method of Box and Muller. In f32 the radius has 31 bits, and so reaches 6.6.
Tensor random_normal(Call& x) {
  const Shape shape = drawn_shape(x);
  const DType type = arithmetic_type(x.output_type());
  const bool is_double = type == DType::F64;
  const Tensor first = random_bits(x, shape, 0, is_double ? 2 : 1);
  const Tensor second =
      is_double ? random_bits(x, shape, 1, 2) : binary(ScalarOp::ShiftLeft, first, 32);
  const int count = is_double ? 52 : 31;
  const Tensor above_zero = fraction(first, count, type) + std::ldexp(0.5, -count);
  const Tensor radius = sqrt(log(above_zero) * -2);
  const Tensor angle = (unit_uniform(second, type) - 0.5) * (2 * std::numbers::pi);
  return radius * map(ScalarOp::Cos, {angle}) * x.node().real("scale", 1) +
         x.node().real("mean", 0);
}

Tensor bernoulli(Call& x) {
  const Tensor chance = widen(x[0]);
  return less(unit_uniform(random_bits(x, chance.shape()), chance.type()), chance);
}

// The number of classes whose running sum a draw has passed. In f64, so that no order of summing
// gives a share to a class that has none.
Tensor multinomial(Call& x) {
  require_rank(x[0], 2, "the input");
  const int64_t samples = x.node().integer("sample_size", 1);
  const Size classes = x[0].extent(1);
  require(samples > 0 && classes > 0,
          "there are {} classes and sample_size is {}; both must be positive", classes.sample(),
          samples);
  const Tensor logits = widen(x[0]);
  const Tensor weights = cast(exp(logits - reduce(ScalarOp::Max, logits, {1})), DType::F64);
  const Tensor sums = running_sums(weights, 1, false);
  const Tensor drawn = unit_uniform(random_bits(x, {x[0].extent(0), samples}), DType::F64) *
                       slice(sums, 1, classes - 1, 1);
  const Tensor passed =
      less_equal(insert_axis(slice(sums, 1, 0, classes - 1), 1), insert_axis(drawn, 2));
  return squeeze(sum(cast(passed, DType::I32), {2}), {2});
}

Operator drawing(std::string_view name, Tensor (*lower)(Call&),
                 std::vector<std::string_view> attributes) {
  attributes.insert(attributes.end(), {"dtype", "seed"});
  return {.name = name, .lower = lower, .attributes = std::move(attributes), .draws = true};
}

}  // namespace

Operators random_operators() {
  return {
      drawing("RandomUniform", random_uniform, {"high", "low", "shape"}),
      drawing("RandomUniformLike", random_uniform, {"high", "low"}),
      drawing("RandomNormal", random_normal, {"mean", "scale", "shape"}),
      drawing("RandomNormalLike", random_normal, {"mean", "scale"}),
      drawing("Bernoulli", bernoulli, {}),
      drawing("Multinomial", multinomial, {"sample_size"}),
  };
}

}  // namespace strobe::onnx

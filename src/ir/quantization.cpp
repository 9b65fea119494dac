#include "ir/quantization.h"

#include "ir/arithmetic.h"
#include "ir/movement.h"

namespace strobe::ir {
namespace {

// If `x` is what `saturate` made with this zero point, the whole floats that it had before adding
// that. Going back to them saves more than half the work of a Q/DQ pair.
std::optional<Tensor> steps_behind(Tensor x, std::optional<double> at) {
  const auto is = [](Tensor tensor, ScalarOp op) { return tensor.value().is_map(op); };
  if (!at || is_float(x.type()) || byte_size(x.type()) >= 4 || !is(x, ScalarOp::Cast))
    return std::nullopt;
  const auto is_with = [&](Tensor tensor, ScalarOp op, int64_t number) {
    return is(tensor, op) && tensor.operand(1).value().number() == static_cast<double>(number);
  };
  const auto offset = static_cast<int64_t>(*at);
  const Tensor moved = x.operand(0);
  if (moved.type() != DType::F32 || !is_with(moved, ScalarOp::Add, offset)) return std::nullopt;
  const Tensor steps = moved.operand(0);
  const bool is_saturated =
      is_with(steps, ScalarOp::Min, highest(x.type()).integer - offset) &&
      is_with(steps.operand(0), ScalarOp::Max, lowest(x.type()).integer - offset) &&
      is(steps.operand(0).operand(0), ScalarOp::Round);
  return is_saturated ? std::optional(steps) : std::nullopt;
}

// The level that each code picks with its low bits.
Tensor level_at(Tensor codes, std::span<const float> levels) {
  if (levels.size() == 1) return codes.builder().number(DType::F32, levels[0]);
  const size_t half = levels.size() / 2;
  const Tensor lower = level_at(codes, levels.first(half));
  const Tensor upper = level_at(codes, levels.last(half));
  return select(equal(bit_and(codes, static_cast<double>(half)), 0), lower, upper);
}

}  // namespace

Tensor unpack(Tensor bytes, DType type, Shape shape) {
  return bytes.builder().add(Unpack{}, {bytes}, type, std::move(shape));
}

Tensor dequantize(Tensor codes, Tensor zero, std::optional<Tensor> scale, Dequantize blocks) {
  std::vector<Tensor> operands{codes, zero};
  if (scale) operands.push_back(*scale);
  // A parameter that does not fit fails here, while the node is known.
  for (const Tensor operand : operands) {
    if (blocks.block == 0 && operand.rank() > 0) broadcast(operand, codes.shape());
  }
  const DType type = scale || is_float(codes.type()) ? DType::F32 : DType::I32;
  return codes.builder().add(blocks, operands, type, codes.shape());
}

Tensor to_float8(Tensor x, DType type, bool saturates) {
  const double largest = type == DType::F8E4M3 ? 448 : 57'344;
  x = cast(x, DType::F32);
  return cast(saturates ? clamp(x, -largest, largest) : x, type);
}

Tensor saturate(Tensor x, Tensor zero) {
  if (is_float8(zero.type())) return to_float8(x, zero.type(), true);
  const auto low = static_cast<double>(lowest(zero.type()).integer);
  const auto high = static_cast<double>(highest(zero.type()).integer);
  const Tensor rounded = round_even(x);
  const std::optional<double> at = zero.value().number();
  return cast(at ? clamp(rounded, low - *at, high - *at) + *at
                 : clamp(rounded + cast(zero, x.type()), low, high),
              zero.type());
}

std::optional<Coding> coding_of(Tensor codes) {
  if (!codes.value().is_map(ScalarOp::Cast) || !codes.operand(0).value().is_map(ScalarOp::Add))
    return std::nullopt;
  const std::optional<double> zero = codes.operand(0).operand(1).value().number();
  const std::optional<Tensor> steps = steps_behind(codes, zero);
  if (!zero || !steps) return std::nullopt;
  const Tensor quotient = steps->operand(0).operand(0).operand(0);
  if (!quotient.value().is_map(ScalarOp::Div)) return std::nullopt;
  const double scale = quotient.operand(1).value().number().value_or(0);
  // Outside this range, a code times the scale may not be a normal float.
  if (scale > 1e-30 && scale < 1e30) return Coding{quotient.operand(0), codes.type(), scale, *zero};
  return std::nullopt;
}

Tensor along_channels(Tensor x, const Value& contraction) {
  return x.rank() == 0 ? x : along_axis(x, contraction.channel_axis(), contraction.rank());
}

Tensor scale_sums(Tensor sums, const Value& contraction, const std::vector<Tensor>& operands) {
  if (contraction.type == DType::I32) return sums;
  std::optional<Tensor> scale;
  for (const std::optional<Quantization>& side : contraction.contraction()->quantized) {
    if (!side || side->scale == kAbsent) continue;
    const Tensor own = cast(operands[side->scale], DType::F32);
    scale = scale ? *scale * own : own;
  }
  sums = cast(sums, DType::F32);
  return narrow(scale ? sums * along_channels(*scale, contraction) : sums, contraction.type);
}

std::optional<double> uniform_value(Tensor x) {
  while (x.value().plain_view() != nullptr ||
         (x.value().is_map(ScalarOp::Cast) && is_float8(x.operand(0).type()) && is_float(x.type())))
    x = x.operand(0);
  const auto* constant = x.value().as<Constant>();
  if (constant == nullptr) return x.value().number();
  const Block bytes = constant->weight->bytes();
  const auto at = [&](int64_t index) {
    const Scalar element = read_scalar(x.type(), bytes.get(), index);
    return is_float(x.type()) ? element.real : static_cast<double>(element.integer);
  };
  for (int64_t index = 1; index < constant->weight->elements(); ++index) {
    if (at(index) != at(0)) return std::nullopt;
  }
  return at(0);
}

Tensor less_zero_point(Tensor codes, Tensor zero, bool reads_codes) {
  if (const auto steps = reads_codes ? std::nullopt : steps_behind(codes, zero.value().number()))
    return *steps;
  // Floats hold the narrower types exactly.
  const DType exact = byte_size(codes.type()) < 4 ? DType::F32 : codes.type();
  if (zero.value().number() == 0) return cast(codes, DType::F32);
  return cast(cast(codes, exact) - broadcast(cast(zero, exact), codes.shape()), DType::F32);
}

Tensor unpack_bits(Tensor bytes, int bits) {
  Shape shape = bytes.shape();
  shape.emplace_back(8 / bits);
  // Spread before they are widened, or a weight's bytes would be folded into words.
  const Tensor spread = view(bytes, identity_map(bytes.shape()), shape);
  const Tensor wide = bytes.builder().add(Map{ScalarOp::Cast}, {spread}, DType::I32, shape);
  if (bits == 8) return wide;
  const Tensor shifts = bytes.builder().iota(Affine::of_axis(0, bits), {8 / bits});
  return bit_and(shift_right(wide, cast(shifts, DType::I32)), (1 << bits) - 1);
}

Tensor unpack_numbers(Tensor bytes, DType codes) {
  if (is_float8(codes)) return cast(insert_axis(bytes, bytes.rank()), DType::F32);
  Tensor fields = unpack_bits(bytes, bit_width(codes));
  if (starts_high(codes)) fields = flip(fields, fields.rank() - 1);
  if (is_float4(codes)) return level_at(fields, levels_of(codes));
  return cast(codes == DType::I4 ? binary(ScalarOp::BitXor, fields, 8) - 8 : fields, DType::F32);
}

Tensor repeat_blocks(Tensor parameter, int axis, int64_t block, Size extent) {
  const Tensor positions = indices_along(parameter.builder(), extent, 0, 1);
  return take(parameter, positions / static_cast<double>(block), axis);
}

}  // namespace strobe::ir

// Conversions between real numbers and quantised integers.

#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

bool has_one_element(Tensor x) { return x.rank() <= 1 && element_count(x.shape()).is(1); }

std::optional<double> number_in(Tensor x) {
  const auto* literal = x.value().as<ir::Literal>();
  if (literal == nullptr) return std::nullopt;
  return is_float(x.type()) ? literal->value.real : static_cast<double>(literal->value.integer);
}

// If `x` is what `saturate` made with this zero point, the whole floats that it had before adding
// that. Going back to them saves more than half the work of a Q/DQ pair.
std::optional<Tensor> steps_behind(Tensor x, Tensor zero) {
  const auto is = [](Tensor tensor, ScalarOp op) {
    const auto* map = tensor.value().as<ir::Map>();
    return map != nullptr && map->op == op;
  };
  const std::optional<double> at = number_in(zero);
  if (!at || byte_size(x.type()) >= 4 || !is(x, ScalarOp::Cast)) return std::nullopt;
  const auto is_with = [&](Tensor tensor, ScalarOp op, int64_t number) {
    return is(tensor, op) && number_in(tensor.operand(1)) == static_cast<double>(number);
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

void require_blocks(const Shape& data, Tensor parameter, int axis, int64_t block) {
  Shape expected = data;
  expected[axis] = ceil_div(expected[axis], block);
  require(parameter.shape() == expected,
          "data of shape {} in blocks of {} along axis {} needs scales and zero points of shape "
          "{}, not {}",
          describe(data), block, axis, describe(expected), describe(parameter.shape()));
}

// Each element of a parameter `block` times along an axis, up to `extent`.
Tensor repeat_blocks(Tensor parameter, int axis, int64_t block, Size extent) {
  const Tensor positions = indices_along(parameter.builder(), extent, 0, 1);
  return take(parameter, positions / static_cast<double>(block), axis);
}

// A scale or zero point for the whole of input 0, for each index of an axis or for each block,
// made to broadcast against that input.
Tensor spread_parameter(Call& x, Tensor parameter) {
  if (has_one_element(parameter)) return reshape(parameter, {});
  const int axis = normal_axis(x.node().integer("axis", 1), x[0].rank());
  if (const int64_t block = x.node().integer("block_size"); block > 0) {
    require_blocks(x[0].shape(), parameter, axis, block);
    return repeat_blocks(parameter, axis, block, x[0].extent(axis));
  }
  require_shape(parameter, {x[0].extent(axis)}, "a scale or zero point");
  return along_axis(parameter, axis, x[0].rank());
}

Tensor quantize_linear(Call& x) {
  const DType precision = dtype_from_onnx(x.node().integer("precision")).value_or(x[1].type());
  const auto operand = [&](Tensor tensor) { return as_real(cast(tensor, precision)); };
  Tensor quotient = operand(x[0]) / spread_parameter(x, operand(x[1]));
  if (is_float(precision)) quotient = operand(quotient);
  return saturate(quotient, spread_parameter(x, zero_point(x, 2, x.output_type())));
}

Tensor dequantize_linear(Call& x) {
  return dequantize(x[0], spread_parameter(x, x[1]),
                    spread_parameter(x, zero_point(x, 2, x[0].type())));
}

Tensor dynamic_quantize_linear(Call& x) {
  const auto [values, scale, zero] = quantize_dynamically(x[0]);
  x.set(1, scale);
  x.set(2, zero);
  return values;
}

// The first `count` values of `bits` each in every row of bytes, lowest bits first.
Tensor unpack_rows(Tensor bytes, int64_t bits, Size count) {
  if (bits == 8) return bytes;
  const int last = bytes.rank() - 1;
  const Tensor fields = indices_along(bytes.builder(), 8 / bits, 0, 1);
  const Tensor shifted = shift_right(widen(insert_axis(bytes, last + 1)),
                                     cast(fields * static_cast<double>(bits), DType::I32));
  Shape shape = bytes.shape();
  shape[last] = shape[last] * (8 / bits);
  return slice(reshape(cast(bit_and(shifted, (1 << bits) - 1), DType::U8), shape), last, 0, count);
}

// Gather on an input. Rows of 4-bit integers that fill whole bytes are picked before widening.
Tensor rows_of(Call& x, int input, Tensor indices, int axis) {
  const Tensor rows = take(x[input], indices, axis);
  const std::span<const Size> shape = x[input].shape();
  const Size inner = element_count(shape.subspan(axis + 1));
  if (!x.is_packed(input) || inner.pin() % 2 != 0) return rows;
  const Shape table{element_count(shape.first(axis)), shape[axis], floor_div(inner, 2)};
  const Tensor bytes = take(reshape(x.packed_bytes(input), table), indices, 1);
  return unpack_halves(reshape(bytes, {element_count(bytes.shape())}), rows.shape(), rows.type());
}

// Only the rows that are asked for are dequantised, so the table stays small.
Tensor gather_block_quantized(Call& x) {
  const int rank = x[0].rank();
  const int gathered = normal_axis(x.node().integer("gather_axis"), rank);
  const int blocked = normal_axis(x.node().integer("quantize_axis", 1), rank);
  const int64_t block = x.node().integer("block_size", 128);
  // 4-bit types arrive with a byte for each element; uint8 holds several elements in a byte.
  const bool is_bytes = !x.is_packed(0);
  const int64_t bits = is_bytes ? x.node().integer("bits", 4) : 8;
  require(!is_bytes || (gathered == 0 && blocked == rank - 1 && rank > 1),
          "uint8 data must be gathered along its first axis and quantised along its last");
  Shape shape = x[0].shape();
  shape.back() = shape.back() * (8 / bits);
  require_blocks(shape, x[2], blocked, block);

  const Tensor indices = cast(x[1], DType::I64);
  const auto parameter = [&](int input, int64_t width) {
    if (gathered == blocked) {
      const Tensor extent = x.builder().iota({shape[gathered]});
      // A bad index is left for the data's gather to report.
      const Tensor position = select(less(indices, 0), indices + extent, indices);
      const Tensor inside = clamp(position, 0, extent - 1);
      return rows_of(x, input, inside / static_cast<double>(block), gathered);
    }
    const Tensor rows =
        unpack_rows(rows_of(x, input, indices, gathered), width, x[2].extent(blocked));
    const int axis = blocked < gathered ? blocked : blocked + indices.rank() - 1;
    return repeat_blocks(rows, axis, block, shape[blocked]);
  };
  const Tensor values = unpack_rows(rows_of(x, 0, indices, gathered), bits, shape.back());
  if (!x.has(3)) {
    return dequantize(values, parameter(2, 8), like(values, is_bytes ? 1 << (bits - 1) : 0));
  }
  Shape zeros = x[2].shape();
  zeros.back() = ceil_div(zeros.back(), 8 / bits);
  require_shape(x[3], zeros, "zero_points");
  return dequantize(values, parameter(2, 8), parameter(3, bits));
}

std::string refuse_unknown_packing(const Model&, const Node& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return fmt::format("{} bits are not supported", bits);
  return node.integer("block_size", 128) > 0 ? "" : "block_size is not positive";
}

}  // namespace

Tensor scalar_input(const Call& call, int input) {
  require(element_count(call[input].shape()) == 1, "input {} has the shape {} and must be a scalar",
          input, describe(call[input].shape()));
  return reshape(call[input], {});
}

Tensor zero_point(const Call& call, int input, DType type) {
  return call.has(input) ? call[input] : call.builder().number(type, 0);
}

Tensor saturate(Tensor x, Tensor zero) {
  const auto low = static_cast<double>(lowest(zero.type()).integer);
  const auto high = static_cast<double>(highest(zero.type()).integer);
  const Tensor rounded = round_even(x);
  const std::optional<double> at = number_in(zero);
  return cast(at ? clamp(rounded, low - *at, high - *at) + *at
                 : clamp(rounded + cast(zero, x.type()), low, high),
              zero.type());
}

Tensor less_zero_point(Tensor x, Tensor zero) {
  if (const std::optional<Tensor> steps = steps_behind(x, zero)) return *steps;
  // Floats hold the narrower types exactly.
  const DType exact = byte_size(x.type()) < 4 ? DType::F32 : x.type();
  if (number_in(zero) == 0) return cast(x, DType::F32);
  return cast(cast(x, exact) - broadcast(cast(zero, exact), x.shape()), DType::F32);
}

Tensor dequantize(Tensor x, Tensor scale, Tensor zero) {
  return less_zero_point(x, zero) * cast(scale, DType::F32);
}

Quantized quantize_dynamically(Tensor x) {
  const std::vector<int> axes = ir::axis_range(0, x.rank());
  const Tensor low = minimum(reduce(ScalarOp::Min, x, axes), 0);
  const Tensor high = maximum(reduce(ScalarOp::Max, x, axes), 0);
  const Tensor scale = select(equal(low, high), 1, (high - low) / 255);
  const Tensor zero = saturate(-low / scale, x.builder().number(DType::U8, 0));
  return {saturate(x / scale, zero), squeeze(scale, axes), squeeze(zero, axes)};
}

Operators quantization_operators() {
  return {
      // `saturate` concerns only 8-bit floats, which are declined by type.
      {"QuantizeLinear",
       quantize_linear,
       {"axis", "block_size", "output_dtype", "precision", "saturate"}},
      {.name = "DequantizeLinear",
       .lower = dequantize_linear,
       .attributes = {"axis", "block_size", "output_dtype"},
       .packed = {0, 2}},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      with_counts(3, 1, {"com.microsoft.QuantizeLinear", quantize_linear, {"axis"}}),
      with_counts(3, 1,
                  {.name = "com.microsoft.DequantizeLinear",
                   .lower = dequantize_linear,
                   .attributes = {"axis"},
                   .packed = {0, 2}}),
      with_counts(4, 1,
                  {.name = "com.microsoft.GatherBlockQuantized",
                   .lower = gather_block_quantized,
                   .attributes = {"bits", "block_size", "gather_axis", "quantize_axis"},
                   .refuse = refuse_unknown_packing,
                   .declines = "bits other than 2, 4 and 8",
                   .packed = {0, 3}}),
  };
}

}  // namespace strobe::onnx

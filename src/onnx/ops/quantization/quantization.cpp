// Conversions between real numbers and quantised integers.

#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

bool has_one_element(Tensor x) { return x.rank() <= 1 && element_count(x.shape()).is(1); }

void require_blocks(const Shape& data, Tensor parameter, int axis, int64_t block) {
  Shape expected = data;
  expected[axis] = ceil_div(expected[axis], block);
  require(parameter.shape() == expected,
          "data of shape {} in blocks of {} along axis {} needs scales and zero points of shape "
          "{}, not {}",
          describe(data), block, axis, describe(expected), describe(parameter.shape()));
}

// A scale or zero point for the whole of input 0, for each index of an axis or for each block, as
// an ir::Dequantize takes it.
Tensor aligned_parameter(Call& x, Tensor parameter) {
  if (has_one_element(parameter)) return reshape(parameter, {});
  const int axis = normal_axis(x.node().integer("axis", 1), x[0].rank());
  if (const int64_t block = x.node().integer("block_size"); block > 0) {
    require_blocks(x[0].shape(), parameter, axis, block);
    return parameter;
  }
  require_shape(parameter, {x[0].extent(axis)}, "a scale or zero point");
  return along_axis(parameter, axis, x[0].rank());
}

ir::Dequantize blocking_of(Call& x) {
  const int64_t block = x.node().integer("block_size");
  if (block <= 0 || (has_one_element(x[1]) && (!x.has(2) || has_one_element(x[2])))) return {};
  return {normal_axis(x.node().integer("axis", 1), x[0].rank()), block};
}

// Computed codes of 4 bits have a byte each, and so take the kernels for bytes.
Tensor to_nibbles(Tensor x, Tensor zero) {
  const bool is_signed = zero.type() == DType::I4;
  const int low = is_signed ? -8 : 0;
  return cast(clamp(round_even(x) + cast(zero, x.type()), low, low + 15),
              is_signed ? DType::I8 : DType::U8);
}

Tensor quantize_linear(Call& x) {
  const auto spread = [&, blocks = blocking_of(x)](Tensor parameter) {
    parameter = aligned_parameter(x, parameter);
    if (blocks.block == 0 || parameter.rank() == 0) return parameter;
    return repeat_blocks(parameter, blocks.axis, blocks.block, x[0].extent(blocks.axis));
  };
  const DType precision = dtype_from_onnx(x.node().integer("precision")).value_or(x[1].type());
  const auto operand = [&](Tensor tensor) { return as_real(cast(tensor, precision)); };
  Tensor quotient = operand(x[0]) / spread(operand(x[1]));
  if (is_float(precision)) quotient = operand(quotient);
  const DType type = x.output_type();
  if (is_float8(type)) return to_float8(quotient, type, x.node().flag("saturate", true));
  if (bit_width(type) == 4) return to_nibbles(quotient, spread(zero_point(x, 2, type)));
  return saturate(quotient, spread(zero_point(x, 2, type)));
}

Tensor dequantize_linear(Call& x) {
  const Tensor scale = aligned_parameter(x, x[1]);
  ir::Dequantize blocks = blocking_of(x);
  // ORT's CPU provider makes a MatMulNBits of such weights, with an accuracy_level of 4.
  blocks.allows_bytes = blocks.block > 0 && bit_width(x[0].type()) == 4;
  Tensor zero = aligned_parameter(x, zero_point(x, 2, x[0].type()));
  if (x.has(2) && x[2].value().as<ir::Unpack>() && uniform_value(x[2].operand(0)) == 0)
    zero = like(zero, 0);
  return dequantize(x[0], zero, scale, blocks);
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
  Shape shape = bytes.shape();
  shape[last] = shape[last] * (8 / bits);
  return slice(reshape(cast(unpack_bits(bytes, static_cast<int>(bits)), DType::U8), shape), last, 0,
               count);
}

// Gather on an input. Rows of 4-bit integers that fill whole bytes are picked before widening.
Tensor rows_of(Call& x, int input, Tensor indices, int axis) {
  const Tensor rows = take(x[input], indices, axis);
  const std::span<const Size> shape = x[input].shape();
  const Size inner = element_count(shape.subspan(axis + 1));
  if (!x[input].value().as<ir::Unpack>() || inner.pin() % 2 != 0) return rows;
  const Shape table{element_count(shape.first(axis)), shape[axis], floor_div(inner, 2)};
  const Tensor bytes = take(reshape(x[input].operand(0), table), indices, 1);
  return unpack(bytes, rows.type(), rows.shape());
}

// Only the rows that are asked for are dequantised, so the table stays small.
Tensor gather_block_quantized(Call& x) {
  const int rank = x[0].rank();
  const int gathered = normal_axis(x.node().integer("gather_axis"), rank);
  const int blocked = normal_axis(x.node().integer("quantize_axis", 1), rank);
  int64_t block = x.node().integer("block_size", 128);
  if (block == 0) block = std::max<int64_t>(x[0].extent(blocked).pin(), 1);
  // A uint8 may hold several elements.
  const bool is_bytes = x[0].type() == DType::U8;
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
    return dequantize(values, like(values, is_bytes ? 1 << (bits - 1) : 0), parameter(2, 8));
  }
  Shape zeros = x[2].shape();
  zeros.back() = ceil_div(zeros.back(), 8 / bits);
  require_shape(x[3], zeros, "zero_points");
  return dequantize(values, parameter(3, bits), parameter(2, 8));
}

std::string refuse_unknown_packing(const Model& model, const Node& node) {
  const bool has_floats = is_float(model.values[node.input(0)].type.value_or(DType::U8));
  if (has_floats && node.integer("block_size", 128) >= 0) return "";
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    return fmt::format("{} bits are not supported; quantise to 2, 4 or 8", bits);
  return node.integer("block_size", 128) > 0
             ? ""
             : "block_size is not positive; give the length of a block";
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
      {.name = "QuantizeLinear",
       .lower = quantize_linear,
       .attributes = {"axis", "block_size", "output_dtype", "precision", "saturate"},
       .packed = {2},
       .has_inner_values = true},
      {.name = "DequantizeLinear",
       .lower = dequantize_linear,
       .attributes = {"axis", "block_size", "output_dtype"},
       .packed = {0, 2},
       .has_inner_values = true},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      with_counts(3, 1,
                  {.name = "com.microsoft.QuantizeLinear",
                   .lower = quantize_linear,
                   .attributes = {"axis"},
                   .packed = {2},
                   .has_inner_values = true}),
      with_counts(3, 1,
                  {.name = "com.microsoft.DequantizeLinear",
                   .lower = dequantize_linear,
                   .attributes = {"axis"},
                   .packed = {0, 2},
                   .has_inner_values = true}),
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

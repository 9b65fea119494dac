// Matmuls whose weights are floats of 4 or 8 bits, in blocks along the depth.

#include <limits>

#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

// `weights` is [columns, depth].
Tensor times_transposed(Tensor a, Tensor weights) {
  require(a.rank() > 0 && a.shape().back() == weights.extent(1),
          "A has the shape {}, but the weights have a depth of {}", describe(a.shape()),
          weights.extent(1).sample());
  return numpy_matmul(a, transpose(narrow(weights, a.type()), {1, 0}));
}

Tensor scaled_blocks(Tensor codes, Tensor scales, int64_t block, std::string_view name) {
  require_shape(scales, {codes.extent(0), ceil_div(codes.extent(1), block)}, name);
  return dequantize(codes, like(codes, 0), scales, {1, block});
}

Tensor with_bias(Call& x, Tensor product, int bias) {
  if (!x.has(bias)) return product;
  require_shape(x[bias], {product.shape().back()}, "bias");
  return product + cast(x[bias], product.type());
}

// Its blocks run on from one column to the next.
Tensor matmul_bnb4(Call& x) {
  const Shape shape{x.node().integer("N"), x.node().integer("K")};
  const int64_t block = x.node().integer("block_size");
  const Size count = element_count(shape);
  const auto flat = [&](int input, const char* name, Size length) {
    require(element_count(x[input].shape()) == length,
            "{} has the shape {} and must have {} elements", name, describe(x[input].shape()),
            length.sample());
    return reshape(x[input], {length});
  };
  const Tensor bytes = flat(1, "B", ceil_div(count, 2));
  const Tensor scales = flat(2, "absmax", ceil_div(count, block));
  const DType type = x.node().integer("quant_type") == 0 ? DType::FP4 : DType::NF4;
  const Shape rows = shape[1].sample() % block == 0 ? shape : Shape{1, count};
  const Tensor weights =
      reshape(scaled_blocks(unpack(bytes, type, rows),
                            reshape(scales, {rows[0], ceil_div(rows[1], block)}), block, "absmax"),
              shape);
  return times_transposed(x[0],
                          x.node().flag("transB", true) ? weights : transpose(weights, {1, 0}));
}

// In f32, since the scales may be too small for float16.
Tensor matmul_float8(Call& x) {
  require_rank(x[1], 2, "B");
  Tensor a = widen(x[0]);
  if (x.has(3)) {
    const Tensor scale = scalar_input(x, 3);
    a = widen(to_float8(a / scale, DType::F8E4M3, true)) * scale;
  }
  const Tensor weights = scaled_blocks(x[1], x[2], x.node().integer("block_size", 128), "b_scale");
  return with_bias(x, times_transposed(a, weights), 4);
}

// The float8e4m3fn whose bits each byte holds, as f32.
Tensor float8_of_bits(Tensor bytes) {
  const Tensor bits = cast(bytes, DType::I32);
  const Tensor code = bit_and(bits, 0x7F);
  const Tensor word = binary(ScalarOp::ShiftLeft, code, 20) + (120 << 23);
  const Tensor normal =
      bytes.builder().add(ir::Map{ScalarOp::Reinterpret}, {word}, DType::F32, word.shape());
  const Tensor finite = select(less(code, 8), cast(code, DType::F32) * 0x1p-9, normal);
  return select(equal(code, 0x7F), std::numeric_limits<double>::quiet_NaN(),
                select(less(bits, 0x80), finite, -finite));
}

// NVFP4. Its input_scale is only for kernels that round A too.
Tensor matmul_float4(Call& x) {
  require_rank(x[1], 2, "B");
  const Tensor codes = unpack(x[1], DType::F4E2M1, {x[1].extent(0), x[1].extent(1) * 2});
  const Tensor scales = cast(float8_of_bits(x[2]) * scalar_input(x, 3), x[0].type());
  const int64_t block = x.node().integer("block_size", 16);
  return with_bias(x, times_transposed(x[0], scaled_blocks(codes, scales, block, "weight_scale")),
                   5);
}

std::string refuse_empty_blocks(const Model&, const Node& node) {
  return node.integer("block_size", 1) > 0 ? ""
                                           : "block_size is not positive; quantise the model again";
}

std::string refuse_unknown_bnb4(const Model& model, const Node& node) {
  if (const int64_t type = node.integer("quant_type"); type != 0 && type != 1)
    return fmt::format("quant_type is {}; quantise with 0 for FP4 or 1 for NF4", type);
  if (node.integer("K") < 1 || node.integer("N") < 1)
    return "K or N is not positive; quantise the model again";
  return refuse_empty_blocks(model, node);
}

}  // namespace

Operators float_weights_operators() {
  return {
      with_counts(3, 1,
                  {.name = "com.microsoft.MatMulBnb4",
                   .lower = matmul_bnb4,
                   .attributes = {"K", "N", "block_size", "quant_type", "training_mode", "transB"},
                   .refuse = refuse_unknown_bnb4,
                   .declines = "an unknown quant_type"}),
      with_counts(5, 1,
                  {.name = "com.microsoft.MatMulBlockQuantizedFp8Weight",
                   .lower = matmul_float8,
                   .attributes = {"block_size"},
                   .refuse = refuse_empty_blocks,
                   .declines = "a block_size below 1"}),
      with_counts(6, 1,
                  {.name = "com.microsoft.MatMulBlockQuantizedFp4Weight",
                   .lower = matmul_float4,
                   .attributes = {"block_size"},
                   .refuse = refuse_empty_blocks,
                   .declines = "a block_size below 1"}),
  };
}

}  // namespace strobe::onnx

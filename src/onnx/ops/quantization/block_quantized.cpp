// com.microsoft.MatMulNBits.

#include <bit>

#include "base/rounding.h"
#include "ir/quantization.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

Tensor matmul_n_bits(Call& x) {
  const Node& node = x.node();
  const auto bits = static_cast<int>(node.integer("bits", 4));
  const int64_t block = node.integer("block_size");
  const int64_t columns = node.integer("N");
  const int64_t depth = node.integer("K");
  const int64_t blocks = ceil_div(depth, block);
  const DType type = x[0].type();
  require(x[0].rank() > 0 && x[0].shape().back() == depth, "A has the shape {}, but K is {}",
          describe(x[0].shape()), depth);
  // Exporters give these in various ranks.
  const auto by_column = [&](int input, const char* name, int64_t length) {
    require(element_count(x[input].shape()) == columns * length,
            "{} has the shape {} and must have {} x {} elements", name, describe(x[input].shape()),
            columns, length);
    return reshape(x[input], {columns, length});
  };

  const DType coded = bits == 8 ? DType::U8 : bits == 4 ? DType::U4 : DType::U2;
  const Tensor codes =
      unpack(by_column(1, "B", blocks * block * bits / 8), coded, {columns, blocks * block});
  const Tensor scales = by_column(2, "scales", blocks);
  Tensor zeros = like(codes, 1 << (bits - 1));
  if (x.has(3) && x[3].type() == DType::U8) {
    const int64_t bytes = ceil_div(blocks * bits, 8);
    zeros = unpack(by_column(3, "zero_points", bytes), coded, {columns, bytes * 8 / bits});
    zeros = slice(zeros, 1, 0, blocks);
  } else if (x.has(3)) {
    zeros = by_column(3, "zero_points", blocks);
  }
  const bool allows_bytes = node.integer("accuracy_level", 0) == kInt8Accuracy;
  const Tensor weights = narrow(dequantize(codes, zeros, scales, {1, block, allows_bytes}), type);

  Shape shape = x[0].shape();
  shape.back() = blocks * block;
  const Tensor whole_blocks = pad(x[0], Shape(shape.size()), shape, like(x[0], 0));
  Tensor result = matmul(shape.size() == 1 ? insert_axis(whole_blocks, 0) : whole_blocks,
                         transpose(weights, {1, 0}));
  if (x.has(5)) {
    require_shape(x[5], {columns}, "bias");
    result = result + x[5];
  }
  return shape.size() == 1 ? squeeze(result, {0}) : result;
}

std::string refuse_other_formats(const Model&, const Node& node) {
  const int64_t bits = node.integer("bits", 4);
  const int64_t block = node.integer("block_size");
  if (bits != 2 && bits != 4 && bits != 8)
    return fmt::format("{} bits are not supported; quantise to 2, 4 or 8", bits);
  if (block < 16 || !std::has_single_bit(static_cast<uint64_t>(block))) {
    return fmt::format("block_size is {}; quantise with a power of two from 16 up", block);
  }
  if (node.integer("K") < 1 || node.integer("N") < 1)
    return "K or N is not positive; give the shape of the weights";
  if (node.flag("weight_prepacked")) {
    return "its weights are prepacked for ORT's CUDA provider; export it without weight_prepacked";
  }
  return node.input(4) != kAbsent ? "the deprecated input g_idx is not supported; quantise without "
                                    "reordering activations"
                                  : "";
}

}  // namespace

Operators block_quantized_operators() {
  return {
      {.name = "com.microsoft.MatMulNBits",
       .lower = matmul_n_bits,
       .attributes = {"K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"},
       .refuse = refuse_other_formats,
       .declines = "g_idx; prepacked weights; other than 2, 4 or 8 bits",
       .inputs = 6,
       .outputs = 1},
  };
}

}  // namespace strobe::onnx

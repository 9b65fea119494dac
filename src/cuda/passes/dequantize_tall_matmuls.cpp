#include "cuda/codegen/tensor_cores.h"
#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

namespace strobe::cuda {
namespace {

using ir::Size;
using ir::Tensor;

// With more rows, a matmul is bound by arithmetic, which cuBLASLt does faster than our kernels.
constexpr int64_t kMaxScalarRows = 16;
constexpr int64_t kMaxNibbleRows = 32;
// Bounds the temporary. As halves this is 32 MiB, which a large GPU keeps in its cache.
constexpr int64_t kMaxDequantized = 1 << 24;
// A piece's columns are the length of its result's rows and set where its bias starts. Unless those
// are aligned, cuBLASLt has only its slowest kernels.
constexpr int64_t kPieceMultiple = 64;

// The matmul for `count` columns from `first` on.
Tensor some_columns(const ir::Value& value, const std::vector<Tensor>& operands, Size first,
                    Size count) {
  const ir::Quantization& quantized = *value.quantized_weights();
  const Tensor x = operands[0];
  const Size blocks = operands[quantized.scale].extent(1);
  const auto of_block = [&](int operand) {
    return widen(reshape(slice(operands[operand], 0, first, count), {count, blocks, 1, 1}));
  };
  // Each byte's fields get an axis of their own until the end, so that one kernel does it all.
  const int bits = bit_width(operands[1].type());
  const Tensor bytes = reshape(operands[1].operand(0).operand(0),
                               {value.shape.back(), blocks, quantized.block * bits / 8});
  const Tensor codes = unpack_numbers(slice(bytes, 0, first, count), operands[1].type());
  const Tensor centred = quantized.zero == ir::kAbsent
                             ? codes - static_cast<double>(quantized.zero_code)
                             : codes - of_block(quantized.zero);
  const Tensor weights = narrow(centred * of_block(quantized.scale), x.type());
  const Tensor result = matmul(x, transpose(reshape(weights, {count, x.shape().back()}), {1, 0}));
  const std::optional<ir::Access> bias = linear_head(value.contraction()->epilogue).bias;
  return bias ? result + slice(operands[bias->buffer], 0, first, count) : result;
}

}  // namespace

void dequantize_tall_matmuls(ir::Graph& graph, Card card) {
  const auto is_tall = [&](const ir::Value& value) {
    const ir::Quantization* quantized = value.quantized_weights();
    if (quantized == nullptr) return false;
    const bool has_nibbles =
        suits_nibble_kernel(graph[value.operands[1]].type, quantized->block, value.type, card);
    return element_count(std::span(value.shape).first(value.rank() - 1)) >
           (has_nibbles ? kMaxNibbleRows : kMaxScalarRows);
  };
  rewrite_where(
      graph, is_tall, [&](ir::Builder&, ir::ValueId id, const std::vector<Tensor>& operands) {
        const int64_t columns = graph[id].shape.back().pin();
        const int64_t depth = operands[0].shape().back().pin();
        const int64_t most =
            std::max<int64_t>(kMaxDequantized / kPieceMultiple / depth, 1) * kPieceMultiple;
        std::vector<Tensor> pieces;
        for (int64_t first = 0; first < columns; first += most)
          pieces.push_back(
              some_columns(graph[id], operands, first, std::min(most, columns - first)));
        return concat(pieces, graph[id].rank() - 1);
      });
}

}  // namespace strobe::cuda

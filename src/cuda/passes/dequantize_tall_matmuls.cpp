#include "cuda/codegen/tensor_cores.h"
#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/routines.h"

namespace strobe::cuda {
namespace {

using ir::Size;
using ir::Tensor;
using Quantized = ir::QuantizedMatMul;

// With more rows, a matmul is bound by arithmetic, which cuBLASLt does faster than our kernels.
constexpr int64_t kMaxScalarRows = 16;
constexpr int64_t kMaxNibbleRows = 32;
// Bounds the temporary. As halves this is 32 MiB, which a large GPU keeps in its cache.
constexpr int64_t kMaxDequantized = 1 << 24;
// A piece's columns are the length of its result's rows and set where its bias starts. Unless those
// are aligned, cuBLASLt has only its slowest kernels.
constexpr int64_t kPieceMultiple = 64;

// The matmul for `count` columns from `first` on.
Tensor some_columns(const Quantized& quantized, const std::vector<Tensor>& operands, ir::Size first,
                    ir::Size count) {
  const Tensor x = operands[Quantized::X];
  const ir::Size blocks = operands[Quantized::Scales].extent(1);
  const auto rows_of = [&](int operand) { return slice(operands[operand], 0, first, count); };
  // Each byte's fields get an axis of their own until the end, so that one kernel does it all.
  const int fields = 8 / quantized.bits;
  const auto of_block = [&](int operand) {
    return widen(reshape(rows_of(operand), {count, blocks, 1, 1}));
  };
  const Tensor bytes =
      reshape(rows_of(Quantized::Codes), {count, blocks, quantized.block / fields});
  const Tensor codes = cast(unpack_bits(bytes, quantized.bits), DType::F32);
  const Tensor centred = operands[Quantized::Zeros].is_empty() ? codes - quantized.middle_code()
                                                               : codes - of_block(Quantized::Zeros);
  const Tensor weights = narrow(centred * of_block(Quantized::Scales), x.type());
  const Tensor matrix = transpose(reshape(weights, {count, x.shape().back()}), {1, 0});
  const Tensor result = matmul(x, matrix);
  return operands[Quantized::Bias].is_empty() ? result : result + rows_of(Quantized::Bias);
}

}  // namespace

ir::Graph dequantize_tall_matmuls(const ir::Graph& graph, int architecture) {
  return rewrite(
      graph,
      [&](ir::Builder&, ir::ValueId id,
          const std::vector<Tensor>& operands) -> std::optional<Tensor> {
        const auto* quantized = std::get_if<Quantized>(graph[id].as<ir::Routine>());
        if (quantized == nullptr) return std::nullopt;
        const ir::Shape& shape = graph[id].shape;
        if (element_count(std::span(shape).first(shape.size() - 1)) <=
            (suits_nibble_kernel(*quantized, graph[id].type, architecture) ? kMaxNibbleRows
                                                                           : kMaxScalarRows)) {
          return std::nullopt;
        }
        const int64_t columns = shape.back().pin();
        const int64_t most =
            std::max<int64_t>(kMaxDequantized / kPieceMultiple / operands[0].shape().back().pin(),
                              1) *
            kPieceMultiple;
        std::vector<Tensor> pieces;
        for (int64_t first = 0; first < columns; first += most) {
          pieces.push_back(
              some_columns(*quantized, operands, first, std::min(most, columns - first)));
        }
        return concat(pieces, graph[id].rank() - 1);
      });
}

}  // namespace strobe::cuda

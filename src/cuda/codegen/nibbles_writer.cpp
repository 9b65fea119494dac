// The kernel that calls kernels/nibbles.cuh for an ir::QuantizedMatMul.

#include <algorithm>

#include "base/rounding.h"
#include "base/text.h"
#include "cuda/codegen/schedule.h"
#include "cuda/codegen/source_writer.h"
#include "cuda/codegen/tensor_cores.h"
#include "cuda/device_sources.h"
#include "cuda/tuning/candidates.h"

namespace strobe::cuda {
namespace {

// What one mma.sync makes, and the codes of a column that a warp reads at once.
constexpr int64_t kMmaRows = 8;
constexpr int64_t kMmaColumns = 16;
constexpr int64_t kTripDepth = 128;
// With these, the warps' sums fit in shared memory.
constexpr int64_t kMaxRowTiles = 4;
constexpr int64_t kMaxNibbleWarps = 8;

std::optional<double> estimate_nibbles(const plan::RoutineCall& call, const Context& context) {
  const auto* matmul = std::get_if<ir::QuantizedMatMul>(&call.routine);
  const DType type = context.target.buffers[call.results[0].buffer].type;
  if (matmul == nullptr || !suits_nibble_kernel(*matmul, type, context.target.card.architecture))
    return std::nullopt;
  return kTensorCoreCost;
}

std::optional<Actions> bind_nibbles(const plan::RoutineCall& call, const Context& context) {
  using enum ir::QuantizedMatMul::Operand;
  const Target& target = context.target;
  const plan::Buffer& result = target.buffers[call.results[0].buffer];
  const int64_t columns = target(call.results[0].shape.back());
  const int64_t rows = target(result.elements) / columns;
  const int64_t depth = target(call.operands[X].shape.back());
  const int64_t row_tiles = std::min(power_of_two_from(ceil_div(rows, kMmaRows)), kMaxRowTiles);
  // Two tiles share each load of x, if that leaves a block for every multiprocessor.
  const int64_t column_tiles = columns >= 2 * kMmaColumns * target.card.multiprocessors ? 2 : 1;
  const int64_t warps = std::min(ceil_div(depth, kTripDepth), kMaxNibbleWarps);

  SourceWriter out(target);
  // The plan has each operand at the start of its buffer.
  std::vector<std::string> arguments;
  arguments.reserve(call.operands.size() + 3);
  for (const plan::Operand& operand : call.operands) {
    arguments.push_back(operand.buffer == ir::kAbsent
                            ? fmt::format("(const {}*)nullptr", type_name(result.type))
                            : out.buffer(operand.buffer, false));
  }
  arguments.insert(arguments.end(), {out.buffer(call.results[0].buffer, true),
                                     out.number("rows", rows), out.number("columns", columns)});
  out.line("multiply_nibbles<{}, {}, {}, {}, {}, {}>({});", depth,
           std::get<ir::QuantizedMatMul>(call.routine).block, row_tiles, column_tiles, warps,
           call.operands[Zeros].buffer != ir::kAbsent, join(arguments));
  return Actions{out.finish({.name = "strobe_quantized_mma",
                             .source = std::string(kMmaSource) + kNibblesSource,
                             .blocks = ceil_div(rows, kMmaRows * row_tiles) *
                                       ceil_div(columns, kMmaColumns * column_tiles),
                             .threads = static_cast<int>(warps * kWarp)})};
}

}  // namespace

// A thread reads 32 codes at once, which must have one scale.
bool suits_nibble_kernel(const ir::QuantizedMatMul& matmul, DType type, int architecture) {
  return architecture >= kFirstWithMma && byte_size(type) == 2 && matmul.bits == 4 &&
         matmul.block >= 32;
}

extern constexpr Candidate<plan::RoutineCall> kNibbleMatMul{
    {"nibble_matmul", estimate_nibbles, bind_nibbles}, true};

}  // namespace strobe::cuda

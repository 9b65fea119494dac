#include "cuda/passes/row_padding.h"

namespace strobe::cuda {
namespace {

// A GPU's unit of memory traffic. cuBLASLt's fast kernels need rows aligned to half of it.
constexpr int64_t kRowAlignment = 32;
// Shorter rows would grow by too large a share.
constexpr int64_t kMinPaddedBytes = 4 * kRowAlignment;

bool has_ragged_rows(const ir::Value& value) {
  if (value.rank() < 2) return false;
  const ir::Size length = value.shape.back();
  const int64_t bytes = length.known_factor() * byte_size(value.type);
  return bytes % kRowAlignment != 0 && (!length.is_static() || bytes >= kMinPaddedBytes);
}

bool reduces_rows(const plan::Group& group, const plan::Term& term) {
  return group.reduced.size() == 1 && !term.index.empty() &&
         term.index.back().plain_axis() == group.reduced[0];
}

}  // namespace

std::vector<int64_t> row_alignments(const ir::Graph& graph,
                                    const std::vector<plan::Group>& groups) {
  std::vector<int64_t> padded(graph.size());
  const auto keep_dense = [&](ir::ValueId id) {
    while (graph[id].plain_view() != nullptr) id = graph[id].operands[0];
    padded[id] = 0;
  };
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    const auto* gemm = value.quantized_weights() ? nullptr : value.as<ir::MatMul>();
    // An addend lies as the result does.
    if (has_ragged_rows(value) && (!gemm || whole_operands(gemm->epilogue).empty()))
      padded[id] = kRowAlignment;
    if (value.as<ir::Map>() || value.as<ir::Reduce>() || value.as<ir::View>()) continue;
    for (size_t position = gemm ? 2 : 0; position < value.operands.size(); ++position) {
      keep_dense(value.operands[position]);
    }
  }
  for (const plan::Group& group : groups) {
    for (const plan::Term& term : group.terms) {
      if ((term.stored || !term.computed) && !reduces_rows(group, term)) keep_dense(term.value);
    }
  }
  for (const ir::Output& output : graph.outputs) keep_dense(output.value);
  return padded;
}

}  // namespace strobe::cuda

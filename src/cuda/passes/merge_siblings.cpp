#include <algorithm>
#include <map>

#include "cuda/passes/linear_layer.h"
#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"

namespace strobe::cuda {
namespace {

using ir::Tensor;
using ir::ValueId;

// Rows of a multiple of this many elements suit tensor cores.
constexpr int64_t kAlignedColumns = 8;

// One matmul with the weights of all the layers side by side.
Tensor merged_matmul(const ir::Graph& graph, const std::vector<ir::ValueId>& layers, Tensor x) {
  ir::Builder& builder = x.builder();
  std::vector<Tensor> matrices;
  std::vector<Tensor> biases;
  ir::Origins origins;
  ir::Epilogue epilogue;
  for (const ir::ValueId id : layers) {
    const LayerWeights weights = weights_of(graph, graph[id], builder);
    matrices.push_back(weights.matrix);
    biases.push_back(weights.bias);
    if (epilogue.empty()) epilogue = graph[id].contraction()->epilogue;
    ir::unite(origins, graph[id].origins);
  }
  builder.set_origins(origins);
  return apply_layer(x, {concat(matrices, 1), concat(biases, 0)}, epilogue);
}

// Whether it is a weight, or only moves one.
bool is_stored(const ir::Graph& graph, ir::ValueId id) {
  const ir::Value& value = graph[id];
  if (!std::ranges::all_of(value.shape, &ir::Size::is_static)) return false;
  const ir::View* view = value.plain_view();
  if (value.as<ir::Merge>() || (view && std::ranges::all_of(view->map, &ir::Affine::is_static))) {
    return is_stored(graph, value.operands[0]);
  }
  return value.as<ir::Constant>() || value.as<ir::Literal>();
}

Tensor build_again(ir::Builder& builder, const ir::Graph& graph, ir::ValueId id) {
  const ir::Value& value = graph[id];
  std::vector<Tensor> operands;
  if (!value.operands.empty()) operands.push_back(build_again(builder, graph, value.operands[0]));
  return builder.add(value.primitive, operands, value.type, value.shape);
}

// Layers can be merged if they have the same input and kind: whether their columns are aligned,
// which one odd sibling would spoil; or bits, block, and optional operands.
using LayerKind = std::vector<int64_t>;

std::optional<LayerKind> kind_of_layer(const ir::Graph& graph, const ir::Value& value) {
  if (is_linear_layer(graph, value)) {
    return LayerKind{value.operands[0], value.shape.back().sample() % kAlignedColumns == 0 ? 1 : 0};
  }
  const auto* quantized = std::get_if<ir::QuantizedMatMul>(value.as<ir::Routine>());
  if (quantized == nullptr) return std::nullopt;
  LayerKind kind{value.operands[0], quantized->bits, quantized->block};
  for (const ir::ValueId operand : std::span(value.operands).subspan(1)) {
    if (!is_stored(graph, operand)) return std::nullopt;
    kind.push_back(element_count(graph[operand].shape).is(0) ? 0 : 1);
  }
  return kind;
}

// Every operand but the first has a row for each column of the result.
Tensor merged_quantized(const ir::Graph& graph, const std::vector<ir::ValueId>& layers, Tensor x) {
  ir::Builder& builder = x.builder();
  ir::Origins origins;
  for (const ir::ValueId id : layers) ir::unite(origins, graph[id].origins);
  builder.set_origins(origins);
  const ir::Value& first = graph[layers[0]];
  std::vector<Tensor> operands{x};
  while (operands.size() < first.operands.size()) {
    std::vector<Tensor> parts;
    parts.reserve(layers.size());
    for (const ir::ValueId id : layers) {
      parts.push_back(build_again(builder, graph, graph[id].operands[operands.size()]));
    }
    operands.push_back(concat(parts, 0));
  }
  ir::Shape shape = first.shape;
  shape.back() = operands[ir::QuantizedMatMul::Codes].extent(0);
  return builder.add(first.primitive, operands, first.type, shape);
}

}  // namespace

ir::Graph merge_siblings(const ir::Graph& graph) {
  // A result that is an output would need a copy out of the merged one, which undoes the gain.
  std::vector<bool> is_output(graph.size());
  for (const ir::Output& output : graph.outputs) is_output[output.value] = true;
  std::map<LayerKind, std::vector<ir::ValueId>> layers_of_kind;
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const std::optional<LayerKind> kind = kind_of_layer(graph, graph[id]);
    if (kind && !is_output[id]) layers_of_kind[*kind].push_back(id);
  }
  std::map<ir::ValueId, std::pair<Tensor, ir::Size>> slices;
  return rewrite(graph,
                 [&](ir::Builder& builder, ir::ValueId id,
                     const std::vector<Tensor>& operands) -> std::optional<Tensor> {
                   const std::optional<LayerKind> kind = kind_of_layer(graph, graph[id]);
                   if (!kind) return std::nullopt;
                   const std::vector<ir::ValueId>& layers = layers_of_kind[*kind];
                   if (layers.size() > 1 && layers[0] == id) {
                     const auto merge =
                         graph[id].as<ir::MatMul>() ? merged_matmul : merged_quantized;
                     const Tensor merged = merge(graph, layers, operands[0]);
                     ir::Size start = 0;
                     for (const ir::ValueId layer : layers) {
                       slices.emplace(layer, std::pair(merged, start));
                       start = start + graph[layer].shape.back();
                     }
                   }
                   const auto found = slices.find(id);
                   if (found == slices.end()) return std::nullopt;
                   builder.set_origins(graph[id].origins);
                   const auto& [merged, start] = found->second;
                   return slice(merged, merged.rank() - 1, start, graph[id].shape.back());
                 });
}

}  // namespace strobe::cuda

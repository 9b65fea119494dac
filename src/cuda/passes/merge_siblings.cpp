#include <algorithm>
#include <map>

#include "base/transformed.h"
#include "cuda/passes/linear_layer.h"
#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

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

// Whether it is a weight, or only moves or unpacks one.
bool is_stored(const ir::Graph& graph, ir::ValueId id) {
  const ir::Value& value = graph[id];
  if (!std::ranges::all_of(value.shape, &ir::Size::is_static)) return false;
  const ir::View* view = value.plain_view();
  if (value.as<ir::Merge>() || value.as<ir::Unpack>() ||
      (view && std::ranges::all_of(view->map, &ir::Affine::is_static))) {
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

// Layers can be merged if they have the same input and kind: their weights' type and whether their
// columns are aligned, which one odd sibling would spoil; or their codes, block and whether they
// have zeros.
using LayerKind = std::vector<int64_t>;

std::optional<LayerKind> kind_of_layer(const ir::Graph& graph, const ir::Value& value) {
  if (is_linear_layer(graph, value)) {
    return LayerKind{value.operands[0], static_cast<int64_t>(graph[value.operands[1]].type),
                     value.shape.back().sample() % kAlignedColumns == 0 ? 1 : 0};
  }
  const ir::Quantization* weights = value.quantized_weights();
  if (weights == nullptr) return std::nullopt;
  const ir::Value& codes = graph[value.operands[1]];
  const auto is_weight = [&](ValueId id) { return is_stored(graph, id); };
  if (!is_weight(codes.operands[0]) ||
      !std::ranges::all_of(std::span(value.operands).subspan(2), is_weight))
    return std::nullopt;
  return LayerKind{value.operands[0], static_cast<int64_t>(codes.type), weights->block,
                   weights->zero};
}

// Each operand after the codes has a row for each column of the result. The last may be a bias.
Tensor merged_quantized(const ir::Graph& graph, const std::vector<ir::ValueId>& layers, Tensor x) {
  ir::Builder& builder = x.builder();
  ir::Origins origins;
  for (const ir::ValueId id : layers) ir::unite(origins, graph[id].origins);
  builder.set_origins(origins);
  const ir::Value& fullest =
      graph[std::ranges::max(layers, {}, [&](ValueId id) { return graph[id].operands.size(); })];
  const auto joined = [&](const auto& part_of) {
    return concat(transformed(layers, [&](ValueId id) { return part_of(graph[id]); }), 0);
  };
  const DType coded = graph[fullest.operands[1]].type;
  const ir::Size depth = x.shape().back();
  const Tensor bytes = joined([&](const ir::Value& layer) {
    const Tensor codes = build_again(builder, graph, graph[layer.operands[1]].operands[0]);
    return reshape(codes.operand(0), {layer.shape.back(), floor_div(depth, 8 / bit_width(coded))});
  });
  const Tensor plain = matmul(x, transpose(unpack(bytes, coded, {bytes.extent(0), depth}), {1, 0}));
  std::vector<Tensor> operands{x, plain.operand(1)};
  while (operands.size() < fullest.operands.size()) {
    operands.push_back(joined([&](const ir::Value& layer) {
      return operands.size() < layer.operands.size()
                 ? build_again(builder, graph, layer.operands[operands.size()])
                 : builder.number(layer.type, 0, {layer.shape.back()});
    }));
  }
  return builder.add(fullest.primitive, operands, fullest.type, plain.shape());
}

}  // namespace

void merge_siblings(ir::Graph& graph) {
  // A result that is an output would need a copy out of the merged one, which undoes the gain.
  std::vector<bool> is_output(graph.size());
  for (const ir::Output& output : graph.outputs) is_output[output.value] = true;
  std::map<LayerKind, std::vector<ir::ValueId>> layers_of_kind;
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const std::optional<LayerKind> kind = kind_of_layer(graph, graph[id]);
    if (kind && !is_output[id]) layers_of_kind[*kind].push_back(id);
  }
  std::map<ir::ValueId, std::pair<Tensor, ir::Size>> slices;
  rewrite(graph,
          [&](ir::Builder& builder, ir::ValueId id,
              const std::vector<Tensor>& operands) -> std::optional<Tensor> {
            const std::optional<LayerKind> kind = kind_of_layer(graph, graph[id]);
            if (!kind) return std::nullopt;
            const std::vector<ir::ValueId>& layers = layers_of_kind[*kind];
            if (layers.size() > 1 && layers[0] == id) {
              const auto merge = graph[id].quantized_weights() ? merged_quantized : merged_matmul;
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

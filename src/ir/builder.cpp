#include "ir/builder.h"

#include <algorithm>

#include "base/error.h"
#include "ir/limits.h"

namespace strobe::ir {
namespace {

Graph remove_dead(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<ValueId> renamed(graph.size());
  ValueId live = 0;
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    for (ValueId& operand : graph.values[id].operands) operand = renamed[operand];
    if (live != id) graph.values[live] = std::move(graph.values[id]);
    renamed[id] = live++;
  }
  graph.values.erase(graph.values.begin() + live, graph.values.end());
  for (Output& output : graph.outputs) output.value = renamed[output.value];
  return graph;
}

}  // namespace

Shape specialise(Shape shape) {
  // A lowering may split each of a tensor's axes, and then add a few.
  require(std::ssize(shape) <= 4 * int64_t{kMaxAxes}, "a tensor has {} axes, and the limit is {}",
          shape.size(), kMaxAxes);
  for (Size& extent : shape) {
    if (extent < 2) extent = extent.pin();
    require(extent.sample() >= 0, "the shape {} has a negative extent", describe(shape));
  }
  return shape;
}

Graph Builder::finish(std::vector<Output> outputs) {
  graph_.outputs = std::move(outputs);
  return remove_dead(std::move(graph_));
}

Tensor Builder::add(Primitive primitive, const std::vector<Tensor>& operands, DType type,
                    Shape shape, const Origins& inherited) {
  Value value{Literal{}, {}, type, specialise(std::move(shape)), origins_};
  unite(value.origins, inherited);
  const Size count = element_count(value.shape);
  require(count.sample() <= kMaxElements,
          "the shape {} has more than 2^56 elements; use smaller inputs", describe(value.shape));
  require(graph_.size() < kMaxValues,
          "the plan needs more than {} operations; split the model or use smaller inputs",
          kMaxValues);
  if (!count.is(0)) {
    value.primitive = std::move(primitive);
    value.operands.reserve(operands.size());
    for (const Tensor operand : operands) value.operands.push_back(operand.id());
  }
  graph_.values.push_back(std::move(value));
  return {*this, graph_.size() - 1};
}

Tensor Builder::constant(const WeightPtr& weight) {
  const Shape shape(weight->dims().begin(), weight->dims().end());
  if (weight->elements() != 1) return add(Constant{weight}, {}, weight->type(), shape);
  return literal(weight->type(), read_scalar(weight->type(), weight->bytes().get()), shape);
}

Tensor Builder::literal(DType type, Scalar value, Shape shape) {
  return add(Literal{value}, {}, type, std::move(shape));
}

Tensor Builder::number(DType type, double value, Shape shape) {
  const Scalar scalar =
      is_float(type) ? Scalar{.real = value} : Scalar{.integer = static_cast<int64_t>(value)};
  return literal(type, scalar, std::move(shape));
}

Tensor Builder::iota(const Affine& index, Shape shape) {
  shape = specialise(std::move(shape));
  Iota iota{compose(index, identity_map(shape))};
  if (iota.index.is_static() && same(iota.index, Affine{iota.index.offset})) {
    return literal(DType::I64, {.integer = iota.index.offset.sample()}, std::move(shape));
  }
  return add(std::move(iota), {}, DType::I64, std::move(shape));
}

void rewrite(Graph& graph, const Rule& rule) {
  Builder builder(graph.nodes);
  std::vector<Tensor>& rewritten = builder.rewritten_;
  std::vector<Tensor> operands;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    operands.clear();
    for (const ValueId operand : value.operands) operands.push_back(rewritten[operand]);
    builder.set_origins(value.origins);
    const std::optional<Tensor> replacement = rule(builder, id, operands);
    rewritten.push_back(replacement
                            ? *replacement
                            : builder.add(value.primitive, operands, value.type, value.shape));
  }
  std::vector<Output> outputs = graph.outputs;
  for (Output& output : outputs) output.value = rewritten[output.value].id();
  graph = builder.finish(std::move(outputs));
}

void rewrite_where(Graph& graph, const std::function<bool(const Value&)>& applies,
                   const Rule& rule) {
  if (std::ranges::none_of(graph.values, applies)) return;
  rewrite(graph, [&](Builder& builder, ValueId id, const std::vector<Tensor>& operands) {
    return applies(graph[id]) ? rule(builder, id, operands) : std::nullopt;
  });
}

}  // namespace strobe::ir

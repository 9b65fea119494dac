#include "onnx/lower.h"

#include <algorithm>

#include "base/transformed.h"
#include "ir/limits.h"
#include "onnx/call.h"

namespace strobe::onnx {

ir::Graph lower(const Model& model, const std::vector<Shape>& input_shapes,
                const ir::FactSource& facts, const OutputVisitor& visit) {
  const auto label = [](const Node& node) { return ir::NodeLabel{node.name, node.op}; };
  const auto labels = std::make_shared<std::vector<ir::NodeLabel>>(transformed(model.nodes, label));
  ir::Builder builder(labels);
  ir::SizeEvaluator sizes(facts);
  std::vector<std::optional<Tensor>> tensors(model.values.size());
  std::vector<ir::Origins> producers(model.values.size());

  for (int index = 0; index < std::ssize(model.inputs); ++index) {
    const Value& input = model.values[model.inputs[index]];
    if (!input.type) fail("internal error: the input '{}' has no type", input.name);
    tensors[model.inputs[index]] =
        builder.add(ir::Input{index}, {}, *input.type, input_shapes[index]);
  }
  for (size_t id = 0; id < model.values.size(); ++id) {
    if (model.values[id].weight) tensors[id] = builder.constant(model.values[id].weight);
  }

  const auto draws = [](const Node& node) { return find_operator(node)->draws; };
  const Tensor keys = builder.add(ir::Input{static_cast<int>(model.inputs.size())}, {}, DType::U64,
                                  {std::ranges::count_if(model.nodes, draws)});
  int64_t drawn = 0;
  Sequences sequences;

  const auto require_few_axes = [&](int id) {
    const std::optional<Tensor> tensor = id != kAbsent ? tensors[id] : std::nullopt;
    if (!tensor || tensor->rank() <= ir::kMaxAxes) return;
    fail("a tensor has {} axes, and the limit is {}", tensor->rank(), ir::kMaxAxes);
  };
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    builder.set_origins({index});
    std::optional<Tensor> key;
    if (draws(node)) key = squeeze(slice(keys, 0, drawn++, 1), {0});
    try {
      const auto holds = [&](std::pair<int, bool> condition) {
        const std::optional<Tensor> tensor = tensors[condition.first];
        if (!tensor || sizes.elements(*tensor).size() != 1)
          fail("the condition of its If must have one element");
        return (sizes.elements(*tensor)[0].pin() != 0) == condition.second;
      };
      (*labels)[index].is_skipped = !std::ranges::all_of(node.conditions, holds);
      if ((*labels)[index].is_skipped) continue;
      for (const int id : node.inputs) require_few_axes(id);
      Call call(model, node, builder, sizes, tensors, &sequences, key);
      const Operator& entry = *find_operator(node);
      call.set(0, (node.measures ? entry.measure : entry.lower)(call));
      for (const int id : node.outputs) require_few_axes(id);
    } catch (const Error& error) {
      fail("node '{}' ({}): {}", node.name, node.op, error.what());
    }
    for (const int output : node.results()) producers[output] = {index};
  }

  std::vector<ir::Output> outputs;
  for (const int id : model.outputs) {
    const std::optional<Tensor> tensor = tensors[id];
    if (!tensor) fail("internal error: nothing computes '{}'", model.values[id].name);
    if (visit) visit(*tensor, sizes);
    outputs.push_back({tensor->id(), producers[id]});
  }
  return builder.finish(std::move(outputs));
}

}  // namespace strobe::onnx

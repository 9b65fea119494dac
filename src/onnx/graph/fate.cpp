#include "onnx/graph/fate.h"

#include <algorithm>
#include <array>

#include "onnx/operator.h"

namespace strobe::onnx {
namespace {

enum class Need : uint8_t { Nothing, ForShapes, ForData };

// Whether the elements of this input flow into the node's result.
bool passes_data(const Node& node, int input) {
  const Operator& entry = *find_operator(node);
  return entry.folds != Folds::Always && std::ranges::count(entry.reads, input) == 0;
}

std::vector<Need> needs_of_nodes(const Model& model) {
  std::vector<Need> values(model.values.size());
  std::vector<Need> nodes(model.nodes.size());
  for (const int id : model.outputs) values[id] = Need::ForData;
  for (size_t index = nodes.size(); index-- > 0;) {
    const Node& node = model.nodes[index];
    for (const int id : node.results()) nodes[index] = std::max(nodes[index], values[id]);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const int id = node.inputs[input];
      if (id == kAbsent) continue;
      const Need most = passes_data(node, input) ? Need::ForData : Need::ForShapes;
      values[id] = std::max(values[id], std::min(nodes[index], most));
    }
  }
  return nodes;
}

}  // namespace

std::string_view format_as(Fate fate) {
  return std::array{"step", "view", "folded", "dead"}[static_cast<size_t>(fate)];
}

std::vector<Fate> fates(const Model& model, const ir::Origins& in_steps) {
  const std::vector<Need> needs = needs_of_nodes(model);
  std::vector<bool> carries_input(model.values.size());
  for (const int id : model.inputs) carries_input[id] = !model.values[id].weight;

  std::vector<Fate> result;
  for (const Node& node : model.nodes) {
    bool carries = false;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const int id = node.inputs[input];
      carries = carries || (id != kAbsent && carries_input[id] && passes_data(node, input));
    }
    for (const int id : node.results()) carries_input[id] = carries;
    const Need need = needs[result.size()];
    const Fate live = carries && need == Need::ForData ? Fate::View : Fate::Folded;
    result.push_back(need == Need::Nothing ? Fate::Dead : live);
  }
  for (const int node : in_steps) result[node] = Fate::Step;
  return result;
}

}  // namespace strobe::onnx

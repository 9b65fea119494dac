#include "ort/provider/savable.h"

#include <algorithm>
#include <set>

#include "onnx/operator.h"

namespace strobe::ort {
namespace {

// By the operator's schema.
bool suits_context_node(const onnx::Value& value) {
  return value.type && !value.is_packed() && !is_float8(*value.type);
}

bool has_body(const onnx::Node& node) {
  return !node.captures.empty() || node.op == "If" || node.op == "Loop" || node.op == "Scan";
}

int spare_input(const onnx::Model& model) {
  const auto found = std::ranges::find_if(
      model.inputs, [&](int id) { return suits_context_node(model.values[id]); });
  return found != model.inputs.end() ? *found : onnx::kAbsent;
}

// How often each value is read, or is an output.
std::vector<int> count_uses(const onnx::Model& model) {
  std::vector<int> uses(model.values.size());
  for (const int id : model.outputs) ++uses[id];
  for (const onnx::Node& node : model.nodes) {
    for (const int id : node.operands()) ++uses[id];
  }
  return uses;
}

bool is_savable(const onnx::Model& model, const std::vector<int>& group,
                const std::vector<int>& uses) {
  std::map<int, int> uses_within;
  std::set<int> made;
  for (const int index : group) {
    for (const int id : model.nodes[index].operands()) ++uses_within[id];
    for (const int id : model.nodes[index].results()) made.insert(id);
  }
  std::vector<int> inputs;
  std::vector<int> outputs;
  for (const auto& [id, count] : uses_within) {
    if (!made.contains(id) && !model.values[id].is_constant) inputs.push_back(id);
  }
  std::ranges::copy_if(made, std::back_inserter(outputs),
                       [&](int id) { return uses[id] > uses_within[id]; });
  const auto suits = [&](int id) { return suits_context_node(model.values[id]); };
  return !outputs.empty() && (!inputs.empty() || spare_input(model) != onnx::kAbsent) &&
         std::ranges::all_of(inputs, suits) && std::ranges::all_of(outputs, suits);
}

}  // namespace

// ORT saves the type of an EPContext node's output only if some node has that as an input, and a
// model that lacks it does not load. So a node whose result only a saved body uses stays too.
void leave_what_bodies_need(onnx::Model& model, std::map<int, onnx::Branches>& fused_ifs,
                            const char* provider) {
  const std::vector<int> uses = count_uses(model);
  std::vector<bool> is_captured(model.values.size());
  std::vector<bool> has_type(model.values.size());
  for (const int id : model.outputs) has_type[id] = true;
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    for (const int id : model.nodes[index].captures) {
      if (!fused_ifs.contains(index)) is_captured[id] = true;
    }
  }
  const auto would_lack_type = [&](int id) { return is_captured[id] && !has_type[id]; };
  // A constant that `further_inputs` cannot list.
  const auto would_be_lost = [&](int id) {
    return would_lack_type(id) && model.values[id].is_constant &&
           !suits_context_node(model.values[id]);
  };
  for (auto index = static_cast<int>(model.nodes.size()); index-- > 0;) {
    onnx::Node& node = model.nodes[index];
    const bool is_needed = std::ranges::any_of(node.results(), would_lack_type) ||
                           std::ranges::any_of(node.operands(), would_be_lost);
    if (fused_ifs.contains(index) && (is_needed || !is_savable(model, {index}, uses)))
      fused_ifs.erase(index);
    if (has_body(node) ? fused_ifs.contains(index) : !is_needed) continue;
    if (!has_body(node) && node.owner.empty() && onnx::refusal(model, node).empty())
      node.owner = provider;
    for (const int id : node.captures) is_captured[id] = true;
    for (const int id : node.inputs) {
      if (id != onnx::kAbsent) has_type[id] = true;
    }
  }
}

void drop_unsavable(const onnx::Model& model, std::vector<std::vector<int>>& groups) {
  const std::vector<int> uses = count_uses(model);
  std::erase_if(groups,
                [&](const std::vector<int>& group) { return !is_savable(model, group, uses); });
}

std::vector<std::string> further_inputs(const onnx::Model& model, const onnx::Model& partition,
                                        bool is_first) {
  std::set<std::string> names;
  if (is_first) {
    std::set<int> of_runs(model.inputs.begin(), model.inputs.end());
    for (const onnx::Node& node : model.nodes) {
      for (const int id : node.captures) {
        if (!of_runs.contains(id) && suits_context_node(model.values[id]))
          names.insert(model.values[id].name);
      }
      for (const int id : node.results()) of_runs.insert(id);
    }
  }
  if (names.empty() && partition.inputs.empty())
    names.insert(model.values.at(spare_input(model)).name);
  return {names.begin(), names.end()};
}

}  // namespace strobe::ort

#include "ort/caller_names.h"

#include "base/error.h"

namespace strobe::ort {
namespace {

constexpr std::string_view kInlined = "_inlfunc_";

// ORT's prefix is "_inlfunc_<function>_", with "token_<n>_" after it from the second call on.
std::string_view without_prefix(std::string_view name, std::string_view function) {
  const auto skip = [&](std::string_view prefix) {
    const bool has_it = name.starts_with(prefix);
    if (has_it) name.remove_prefix(prefix.size());
    return has_it;
  };
  if (skip(kInlined) && skip(fmt::format("{}_", function)) && skip("token_"))
    name.remove_prefix(std::min(name.size(), name.find('_') + 1));
  return name;
}

}  // namespace

void CallerNames::learn(const std::string& graph, const std::string& parent,
                        const onnx::Model& model) {
  Shown& shown = graphs_[graph];
  if (!shown.producers.empty()) name_inlined(model, shown);
  shown = {};
  for (const onnx::Node& node : model.nodes) {
    shown.nodes.insert(node.name);
    if (!parent.empty() && node.name.starts_with(kInlined)) parents_[node.name] = parent;
    for (const int output : node.outputs) {
      if (output != onnx::kAbsent)
        shown.producers[model.values[output].name] = {node.name, node.op};
    }
  }
}

// A call's outputs keep their names, and what is new on the way to them is its body.
void CallerNames::name_inlined(const onnx::Model& model, const Shown& before) {
  std::vector<const onnx::Node*> new_producer(model.values.size());
  for (const onnx::Node& node : model.nodes) {
    for (const int output : node.outputs) {
      if (output != onnx::kAbsent && !before.nodes.contains(node.name))
        new_producer[output] = &node;
    }
  }
  const auto caller_of = [&](int value) -> const Producer* {
    const auto found = before.producers.find(model.values[value].name);
    return found != before.producers.end() ? &found->second : nullptr;
  };
  for (int value = 0; value < std::ssize(model.values); ++value) {
    const Producer* caller = caller_of(value);
    if (caller == nullptr || new_producer[value] == nullptr) continue;
    for (std::vector waiting{new_producer[value]}; !waiting.empty();) {
      const onnx::Node& node = *waiting.back();
      waiting.pop_back();
      // ORT's optimiser makes new nodes too.
      if (!node.name.starts_with(kInlined) || names_.contains(node.name)) continue;
      const std::string_view own = without_prefix(node.name, caller->op);
      names_[node.name] = fmt::format("{}/{}", name_of(caller->node), own.empty() ? node.op : own);
      for (const auto* values : {&node.inputs, &node.captures}) {
        for (const int input : *values) {
          if (input != onnx::kAbsent && new_producer[input] != nullptr &&
              caller_of(input) == nullptr) {
            waiting.push_back(new_producer[input]);
          }
        }
      }
    }
  }
}

std::string CallerNames::name_of(const std::string& node) const {
  if (const auto named = names_.find(node); named != names_.end()) return named->second;
  const auto parent = parents_.find(node);
  if (parent == parents_.end()) return node;
  return fmt::format("{}/{}", name_of(parent->second), node.substr(kInlined.size()));
}

void CallerNames::rename(onnx::Model& model) const {
  for (onnx::Node& node : model.nodes) node.name = name_of(node.name);
}

}  // namespace strobe::ort

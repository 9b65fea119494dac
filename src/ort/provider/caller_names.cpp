#include "ort/provider/caller_names.h"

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

// Its own name is then its operator and its number.
bool is_nameless(const onnx::Node& node) {
  return node.name.starts_with(node.op + "_") &&
         node.name.find_first_not_of("0123456789", node.op.size() + 1) == std::string::npos;
}

// Each graph numbers its nameless nodes anew, but an output's name tells them apart.
std::string key_of(const onnx::Node& node, const onnx::Model& model) {
  if (node.name.starts_with(kInlined) || node.output(0) == onnx::kAbsent) return node.name;
  return node.name + "\n" + model.values[node.output(0)].name;
}

}  // namespace

void CallerNames::learn(const std::string& graph, const std::string& parent,
                        const onnx::Model& model) {
  Shown& shown = graphs_[graph];
  if (!shown.producers.empty()) name_inlined(model, shown, parent.empty());
  shown = {};
  for (const onnx::Node& node : model.nodes) {
    const std::string key = key_of(node, model);
    shown.nodes.insert(node.name);
    if (!parent.empty()) parents_[key] = parent;
    for (const int output : node.results())
      shown.producers[model.values[output].name] = {key, node.name, node.op};
  }
}

// A call's outputs keep their names, and what is new on the way to them is its body.
void CallerNames::name_inlined(const onnx::Model& model, const Shown& before, bool is_main) {
  std::vector<const onnx::Node*> new_producer(model.values.size());
  for (const onnx::Node& node : model.nodes) {
    // ORT's optimiser makes new nodes too, but names them otherwise.
    if (before.nodes.contains(node.name) || !(node.name.starts_with(kInlined) || is_nameless(node)))
      continue;
    for (const int output : node.results()) new_producer[output] = &node;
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
      const Inlined inlined{fmt::format("{}/{}", name_of(caller->key, caller->node),
                                        without_prefix(node.name, caller->op)),
                            caller->op};
      if (!inlined_.try_emplace(key_of(node, model), inlined).second) continue;
      if (is_main) inlined_.try_emplace(node.name, inlined);
      for (const int input : node.operands()) {
        if (new_producer[input] != nullptr && caller_of(input) == nullptr)
          waiting.push_back(new_producer[input]);
      }
    }
  }
}

std::string CallerNames::name_of(const std::string& key, const std::string& node) const {
  if (const auto own = inlined_.find(key); own != inlined_.end()) return own->second.name;
  const auto parent = parents_.find(key);
  const auto outer = parent != parents_.end() ? inlined_.find(parent->second) : inlined_.end();
  if (outer == inlined_.end()) return node;
  return fmt::format("{}/{}", outer->second.name, without_prefix(node, outer->second.function));
}

std::string CallerNames::name_of(const std::string& node) const { return name_of(node, node); }

void CallerNames::rename(onnx::Model& model) const {
  if (inlined_.empty()) return;
  for (onnx::Node& node : model.nodes) node.name = name_of(key_of(node, model), node.name);
}

}  // namespace strobe::ort

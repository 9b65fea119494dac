#include "onnx/graph/inlining.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace strobe::onnx {
namespace {

// Copies another model's nodes, and the values that they need, to the end of a model.
class Appender {
 public:
  Appender(Model& model, const Model& other)
      : model_(model), other_(other), ids_(other.values.size(), kAbsent) {}

  void identify(int inner, int outer) { ids_[inner] = outer; }

  int id_of(int inner) {
    if (inner == kAbsent) return kAbsent;
    if (ids_[inner] != kAbsent) return ids_[inner];
    model_.values.push_back(other_.values[inner]);
    return ids_[inner] = static_cast<int>(model_.values.size()) - 1;
  }

  void append_nodes(const std::vector<std::pair<int, bool>>& conditions) {
    for (Node node : other_.nodes) {
      for (int& id : node.inputs) id = id_of(id);
      for (int& id : node.outputs) id = id_of(id);
      for (auto& [id, wanted] : node.conditions) id = id_of(id);
      node.conditions.insert(node.conditions.begin(), conditions.begin(), conditions.end());
      model_.nodes.push_back(std::move(node));
    }
  }

 private:
  Model& model_;
  const Model& other_;
  std::vector<int> ids_;
};

void append_inlined(Model& model, const Node& call, const Model* partition) {
  Appender appender(model, *partition);
  const auto identify = [&](const std::vector<int>& inner, const std::vector<int>& outer) {
    for (size_t place = 0; place < inner.size(); ++place) {
      const Value& own = partition->values[inner[place]];
      require(place < outer.size() && outer[place] != kAbsent, "node '{}' lacks '{}'", call.name,
              own.name);
      appender.identify(inner[place], outer[place]);
      Value& given = model.values[outer[place]];
      require(!given.type || given.type == own.type, "node '{}' has '{}' with another type",
              call.name, given.name);
      given.type = own.type;
      if (!given.dims) given.dims = own.dims, given.axis_names = own.axis_names;
    }
  };
  identify(partition->inputs, call.inputs);
  identify(partition->outputs, call.outputs);
  appender.append_nodes({});
}

void append_inlined(Model& model, Node choice, const Branches& branches) {
  std::map<std::string, int> captured;
  for (const int id : std::exchange(choice.captures, {})) captured[model.values[id].name] = id;
  for (const Model& body : branches) {
    Appender appender(model, body);
    for (const int id : body.inputs) appender.identify(id, captured.at(body.values[id].name));
    appender.append_nodes({{choice.inputs.at(0), &body == branches.data()}});
    for (const int id : body.outputs) choice.inputs.push_back(appender.id_of(id));
  }
  choice.chooses = true;
  choice.attributes.clear();
  model.nodes.push_back(std::move(choice));
}

Model with_replaced(Model model, const auto& replacements) {
  std::vector<Node> nodes = std::exchange(model.nodes, {});
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (const auto found = replacements.find(index); found != replacements.end()) {
      append_inlined(model, nodes[index], found->second);
    } else {
      model.nodes.push_back(std::move(nodes[index]));
    }
  }
  // Those that only a replaced node had must not stay in memory.
  std::vector<bool> is_used(model.values.size());
  for (const Node& node : model.nodes) {
    for (const int id : node.operands()) is_used[id] = true;
  }
  for (const int id : model.outputs) is_used[id] = true;
  for (size_t id = 0; id < is_used.size(); ++id) {
    if (!is_used[id] && model.values[id].weight) model.values[id] = {model.values[id].name};
  }
  return model;
}

}  // namespace

Model with_inlined(Model model, const std::map<int, const Model*>& partitions) {
  return with_replaced(std::move(model), partitions);
}

Model with_branches(Model model, const std::map<int, Branches>& ifs) {
  return with_replaced(std::move(model), ifs);
}

}  // namespace strobe::onnx

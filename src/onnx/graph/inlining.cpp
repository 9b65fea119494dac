#include "onnx/graph/inlining.h"

#include <utility>

#include "base/error.h"

namespace strobe::onnx {
namespace {

void append_partition(Model& model, const Node& call, const Model& partition) {
  std::vector<int> ids(partition.values.size(), kAbsent);
  const auto identify = [&](const std::vector<int>& inner, const std::vector<int>& outer) {
    for (size_t place = 0; place < inner.size(); ++place) {
      require(place < outer.size() && outer[place] != kAbsent, "node '{}' lacks '{}'", call.name,
              partition.values[inner[place]].name);
      const Value& own = partition.values[inner[place]];
      Value& given = model.values[ids[inner[place]] = outer[place]];
      require(!given.type || given.type == own.type, "node '{}' has '{}' with another type",
              call.name, given.name);
      given.type = own.type;
      if (!given.dims) given.dims = own.dims, given.axis_names = own.axis_names;
    }
  };
  identify(partition.inputs, call.inputs);
  identify(partition.outputs, call.outputs);
  for (Node node : partition.nodes) {
    for (std::vector<int>* values : {&node.inputs, &node.outputs}) {
      for (int& id : *values) {
        if (id == kAbsent) continue;
        if (ids[id] == kAbsent) {
          ids[id] = static_cast<int>(model.values.size());
          model.values.push_back(partition.values[id]);
        }
        id = ids[id];
      }
    }
    model.nodes.push_back(std::move(node));
  }
}

}  // namespace

Model with_inlined(Model model, const std::map<int, const Model*>& partitions) {
  std::vector<Node> nodes = std::exchange(model.nodes, {});
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (const auto found = partitions.find(index); found != partitions.end()) {
      append_partition(model, nodes[index], *found->second);
    } else {
      model.nodes.push_back(std::move(nodes[index]));
    }
  }
  return model;
}

}  // namespace strobe::onnx

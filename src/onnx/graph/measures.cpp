#include "onnx/graph/measures.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/operator.h"

namespace strobe::onnx {
namespace {

int add_value(Model& model, Value value) {
  model.values.push_back(std::move(value));
  return static_cast<int>(model.values.size()) - 1;
}

}  // namespace

std::vector<Measure> split_off_measures(Model& partition) {
  std::vector<Measure> measures;
  for (Node& node : partition.nodes) {
    if (node.measures || find_operator(node)->measure == nullptr) continue;
    Measure& measure = measures.emplace_back();
    Node& own = measure.model.nodes.emplace_back(node);
    own.measures = true;
    for (int& input : own.inputs) {
      if (input == kAbsent) continue;
      const Value& value = partition.values[input];
      const auto given = std::ranges::find(partition.inputs, input);
      input = add_value(measure.model, value);
      if (value.weight) continue;
      require(given != partition.inputs.end(), "internal error: '{}' does not start a partition",
              node.name);
      measure.model.inputs.push_back(input);
      measure.inputs.push_back(static_cast<int>(given - partition.inputs.begin()));
    }
    for (const char* part : {" count", " table"}) {
      const Value result{.name = node.name + part, .type = DType::I64};
      measure.model.outputs.push_back(add_value(measure.model, result));
      partition.inputs.push_back(add_value(partition, result));
      node.inputs.push_back(partition.inputs.back());
    }
    own.outputs = measure.model.outputs;
  }
  return measures;
}

}  // namespace strobe::onnx

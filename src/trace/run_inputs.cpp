#include "trace/run_inputs.h"

#include <numeric>

#include "base/text.h"
#include "strobe/kit/text.hpp"

namespace strobe::trace {

RunInputs::RunInputs(std::vector<NamedShape> inputs) : inputs_(std::move(inputs)) {
  for (size_t place = 0; place < inputs_.size(); ++place) places_[inputs_[place].name] = place;
}

void RunInputs::read(const Batch& batch) {
  // Work on ORT's pool may be counted for a Run that has ended, which nobody will take.
  constexpr size_t kMaxRunning = 4096;
  if (batch.stages.empty() && batch.nodes.empty()) return;
  if (running_.size() >= kMaxRunning) running_.erase(running_.begin());
  Shapes& seen = running_[batch.tag];
  for (const StageRecord& stage : batch.stages) {
    for (const TensorLabel& tensor : stage.plan->label->tensors) {
      if (tensor.kind != "input") break;
      const auto place = places_.find(tensor.name);
      if (place == places_.end() || seen.contains(place->second)) continue;
      std::vector<int64_t>& shape = seen[place->second];
      for (const Number extent : tensor.shape) shape.push_back(extent.in(stage.plan->values));
    }
  }
  for (const NodeRecord& node : batch.nodes) {
    for (const NamedShape& input : node.inputs) {
      const auto place = places_.find(input.name);
      if (!input.shape || place == places_.end()) continue;
      seen.try_emplace(place->second, *input.shape);
    }
  }
}

RunInputs::Shapes RunInputs::take_shapes(uint64_t run) {
  Shapes shapes = std::move(running_[run]);
  running_.erase(run);
  for (size_t place = 0; place < inputs_.size(); ++place) {
    if (const auto& fixed = inputs_[place].shape) shapes.try_emplace(place, *fixed);
  }
  return shapes;
}

std::string RunInputs::take(uint64_t run) {
  const auto member = [&](const Shapes::value_type& input) {
    return fmt::format("{}:[{}]", kit::json_string(inputs_[input.first].name),
                       join(input.second, ","));
  };
  return "{" + join(take_shapes(run), ",", member) + "}";
}

uint64_t RunInputs::size_of(const Shapes& shapes) const {
  for (const auto& [place, shape] : shapes) {
    if (inputs_[place].shape) continue;
    return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
  }
  return 0;
}

}  // namespace strobe::trace

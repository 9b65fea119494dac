#include "trace/label.h"

#include "base/text.h"

namespace strobe::trace {

std::string SizedPlan::shape(size_t step) const {
  return join(step_label(step).extents, "x", [&](Number extent) { return extent.in(values); });
}

int64_t footprint(const PlanLabel& label) {
  size_t bytes = sizeof(label);
  for (const StepLabel& step : label.steps) {
    bytes += sizeof(step) + step.name.size() + step.op_name.size() +
             step.extents.size() * sizeof(Number) +
             (step.reads.size() + step.writes.size()) * sizeof(int);
    for (const std::string& node : step.nodes) bytes += sizeof(std::string) + node.size();
  }
  for (const TensorLabel& tensor : label.tensors) {
    bytes += sizeof(tensor) + tensor.name.size() + tensor.shape.size() * sizeof(Number);
  }
  for (const NodeFate& node : label.nodes) bytes += sizeof(node) + node.name.size();
  return static_cast<int64_t>(bytes);
}

int64_t footprint(const SizedPlan& plan) {
  return static_cast<int64_t>(sizeof(plan) + plan.values.capacity() * sizeof(int64_t));
}

const char* format_as(Timing timing) {
  if (timing == Timing::None) return "none";
  return timing == Timing::Host ? "host" : timing == Timing::Cupti ? "cupti" : "cuda_events";
}

}  // namespace strobe::trace

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a trace says of a session and its plans. Records share these, and may outlive both.
namespace strobe::trace {

// A constant, or whatever one slot of the plan's tape holds in a Run.
struct Number {
  int64_t constant = 0;
  int slot = -1;

  int64_t in(std::span<const int64_t> values) const { return slot < 0 ? constant : values[slot]; }
};

// Each std::string_view below is static text.
struct TensorLabel {
  std::string_view kind;  // "input", "output", "weight" or "temporary".
  std::string name;       // A temporary has none.
  std::string_view type;
  int64_t element_bytes = 0;
  std::vector<Number> shape;
};

struct StepLabel {
  std::string name;
  std::string op_name;
  std::vector<std::string> nodes;
  std::string_view type;  // In which it computes.
  Number flops, bytes;
  std::vector<Number> extents;
  std::vector<int> reads, writes;  // Among the plan's tensors.
};

struct NodeFate {
  std::string name;
  std::string op;
  std::string_view fate;
  std::vector<int> steps;
};

struct PlanLabel {
  int stage = 0;
  int64_t number = 0;  // Unique in its session.
  // It computes constants while another plan is being made.
  bool is_folding = false;
  std::vector<StepLabel> steps;
  // All the stage's inputs come first, whether or not a step reads them.
  std::vector<TensorLabel> tensors;
  std::vector<NodeFate> nodes;
  int64_t footprint = 0;
};

// A plan with its sizes settled. They are worked out only when the trace is written.
struct SizedPlan {
  std::shared_ptr<const PlanLabel> label;
  std::vector<int64_t> values;

  size_t size() const { return label->steps.size(); }
  const StepLabel& step_label(size_t step) const { return label->steps[step]; }
  int64_t flops(size_t step) const { return step_label(step).flops.in(values); }
  int64_t bytes(size_t step) const { return step_label(step).bytes.in(values); }
  // Such as "128x384".
  std::string shape(size_t step) const;
};
using SizedPlanPtr = std::shared_ptr<const SizedPlan>;

// The memory that each keeps alive, apart from what it shares.
int64_t footprint(const PlanLabel& label);
int64_t footprint(const SizedPlan& plan);

// Where the times of steps come from, if they are wanted.
enum class Timing : uint8_t { Host, Cupti, CudaEvents, None };
const char* format_as(Timing timing);

// Events cannot be put between another provider's kernels.
inline Timing of_other_providers(Timing timing) {
  return timing == Timing::CudaEvents ? Timing::Host : timing;
}

struct NamedShape {
  std::string name;
  std::optional<std::vector<int64_t>> shape;
};

// A session as one recorder sees it.
struct SessionLabel {
  struct Description {
    std::string json;
    // The tensors whose shapes tell one Run's workload from another's. Some never change.
    std::vector<NamedShape> inputs;
  };

  int number = 0;  // Unique in the process.
  Timing timing = Timing::Host;
  // Other providers run it.
  bool is_observed = false;
  // Slow, so it is left to the writer.
  std::function<Description()> describe;
};
using SessionLabelPtr = std::shared_ptr<const SessionLabel>;

}  // namespace strobe::trace

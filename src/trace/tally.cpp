#include "trace/tally.h"

#include <algorithm>
#include <bit>

#include "base/transformed.h"

namespace strobe::trace {
namespace {

// Each becomes 19 series of a metric.
constexpr size_t kMaxExactWorkloads = 8;
// Plans come and go, and nothing says when one has gone.
constexpr size_t kMaxKnownPlans = 4096;

// The node that a step is named after, or else its first, as in a report.
std::string chief_of(const StepLabel& step) {
  std::string named = step.name.substr(step.name.find(' ') + 1);
  if (std::ranges::count(step.nodes, named) > 0) return named;
  return step.nodes.empty() ? "" : step.nodes.front();
}

}  // namespace

void Latencies::add(int64_t ns) {
  ++runs[std::ranges::lower_bound(kLatencyBoundsNs, ns) - kLatencyBoundsNs.begin()];
  total_ns += ns;
}

void Tally::add(const Batch& batch) {
  const std::scoped_lock lock(mutex_);
  inputs_.read(batch);
  if (batch.run) {
    latencies_of(inputs_.take_shapes(batch.tag)).add(batch.run->end_ns - batch.run->start_ns);
  }
  for (const StageRecord& stage : batch.stages) {
    if (stage.steps.size() == 0) continue;
    const std::vector<double*>& totals = totals_of(*stage.plan->label);
    const std::vector<int64_t>& marks = stage.steps.marks;
    const double rate = stage.steps.ns_per_mark();
    for (size_t step = 0; step < stage.steps.size(); ++step) {
      const int64_t length = std::max<int64_t>(marks[step + 1] - marks[step], 0);
      *totals[step] += rate * static_cast<double>(length);
    }
  }
  for (const DeviceRecord& record : batch.device) {
    if (record.step < 0 || record.plan->label->is_folding) continue;
    const int64_t ns = std::max<int64_t>(record.time.end_ns - record.time.start_ns, 0);
    *totals_of(*record.plan->label)[record.step] += static_cast<double>(ns);
  }
  for (const Note& note : batch.notes) {
    if (std::string_view(note.name) != kPlanNote) continue;
    ++counts_.plannings;
    counts_.planning_ns += note.time.end_ns - note.time.start_ns;
  }
}

Counts Tally::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

Latencies& Tally::latencies_of(RunInputs::Shapes shapes) {
  if (counts_.workloads.size() < kMaxExactWorkloads) return counts_.workloads[std::move(shapes)];
  const auto known = counts_.workloads.find(shapes);
  if (known != counts_.workloads.end()) return known->second;
  const uint64_t size = std::max<uint64_t>(inputs_.size_of(shapes), 1);
  return counts_.ranges[static_cast<int>(std::bit_width(size - 1))];
}

const std::vector<double*>& Tally::totals_of(const PlanLabel& plan) {
  if (const auto known = totals_.find(plan.number); known != totals_.end()) return known->second;
  if (totals_.size() >= kMaxKnownPlans) totals_.clear();
  const auto total = [&](const StepLabel& step) { return &counts_.node_ns[chief_of(step)]; };
  return totals_[plan.number] = transformed(plan.steps, total);
}

}  // namespace strobe::trace

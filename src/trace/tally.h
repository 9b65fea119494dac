#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/record.h"
#include "trace/run_inputs.h"

namespace strobe::trace {

// The upper bounds of a histogram's buckets, beside a last one with no bound.
inline constexpr std::array<int64_t, 16> kLatencyBoundsNs{
    100'000,       250'000,       500'000,       1'000'000,     2'500'000,   5'000'000,
    10'000'000,    25'000'000,    50'000'000,    100'000'000,   250'000'000, 500'000'000,
    1'000'000'000, 2'500'000'000, 5'000'000'000, 10'000'000'000};

struct Latencies {
  std::array<int64_t, kLatencyBoundsNs.size() + 1> runs{};
  int64_t total_ns = 0;

  void add(int64_t ns);
};

// Running totals of one session. None ever falls, and no number of Runs or shapes makes it large.
struct Counts {
  // The first few sets of shapes of the inputs.
  std::map<RunInputs::Shapes, Latencies> workloads;
  // The Runs of all later ones, by the power of two that bounds `RunInputs::size_of`.
  std::map<int, Latencies> ranges;
  // The time of steps, by the node that each is named after.
  std::map<std::string, double> node_ns;
  int64_t plannings = 0;
  int64_t planning_ns = 0;
};

// Adds up one session's batches as they come, so that a recorder may forget them. Safe to use from
// any thread.
class Tally {
 public:
  explicit Tally(std::vector<NamedShape> inputs) : inputs_(std::move(inputs)) {}

  void add(const Batch& batch);
  Counts counts() const;

 private:
  Latencies& latencies_of(RunInputs::Shapes shapes);
  const std::vector<double*>& totals_of(const PlanLabel& plan);

  mutable std::mutex mutex_;
  RunInputs inputs_;
  Counts counts_;
  // By a plan's number, where in `counts_` the time of each step goes.
  std::unordered_map<int64_t, std::vector<double*>> totals_;
};

}  // namespace strobe::trace

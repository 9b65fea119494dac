#pragma once

#include <memory>
#include <vector>

#include "ort/profiling/run_scopes.h"
#include "trace/tally.h"

namespace strobe::ort {

// The running totals of a recording's sessions, as the C API gives them. It may outlive them.
class RecordingCounts {
 public:
  explicit RecordingCounts(const std::vector<std::weak_ptr<RunScopes>>& sessions);

  void add(const trace::Batch& batch);
  // The JSON of strobe_start_counting, and that of strobe_describe_counts.
  Json describe_sessions() const;
  Json describe(const trace::Losses& losses) const;

 private:
  struct Counted {
    int number;
    std::weak_ptr<RunScopes> runs;
    std::shared_ptr<const Outline> outline;
    std::vector<trace::NamedShape> inputs;
    std::unique_ptr<trace::Tally> tally;

    Json describe() const;
  };

  std::vector<Counted> sessions_;
};

}  // namespace strobe::ort

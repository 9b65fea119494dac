#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "trace/recorder.h"

namespace strobe::cuda {

// The step of each node of a captured graph, by the low half of the node's ID. The high half names
// the graph, and changes when that is instantiated.
using GraphSteps = std::unordered_map<uint32_t, int32_t>;

// Who queued some GPU work, and who wants to hear of it.
struct Caller {
  struct Listener {
    std::weak_ptr<trace::Recorder> recorder;
    trace::SessionLabelPtr session;
    uint64_t tag;
  };

  std::vector<Listener> listeners;
  int32_t thread = 0;
  trace::SizedPlanPtr plan;  // Null outside a stage.
  std::shared_ptr<const GraphSteps> graph;
};

// The ID that a thread pushes to CUPTI: a caller's number, then its step plus one, or 0.
struct Mark {
  static constexpr int kStepBits = 20;
  static constexpr int64_t kSteps = (int64_t{1} << kStepBits) - 1;

  static uint64_t of(uint64_t caller, int64_t step) {
    return caller << kStepBits | (step < kSteps ? step + 1 : 0);
  }
  static uint64_t caller(uint64_t mark) { return mark >> kStepBits; }
  static int32_t step(uint64_t mark) { return static_cast<int32_t>(mark & kSteps) - 1; }
};

// Keeps each caller until all its records must have come. Safe to use from any thread.
class Callers {
 public:
  // Returns its number, which is never 0 and never reused.
  uint64_t open(Caller caller);
  // One that `has_launched` and is never found counts as lost records when it is forgotten: CUPTI
  // gave them to another client, or was switched off by one.
  void close(uint64_t number, bool has_launched);
  std::shared_ptr<const Caller> find(uint64_t number);
  void forget_closed_before(int64_t time_ns);

 private:
  struct Entry {
    std::shared_ptr<const Caller> caller;
    int64_t closed_ns;
    bool has_launched = false;
    bool is_found = false;
  };

  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  uint64_t last_ = 0;
};

}  // namespace strobe::cuda

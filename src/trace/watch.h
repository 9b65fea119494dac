#pragma once

#include <optional>

#include "base/thread_stack.h"
#include "trace/nvtx.h"
#include "trace/record.h"

namespace strobe::trace {

// Watches one execution of a stage, for the scopes that are open on its thread and for NVTX. It
// hands its record over when it ends, also if the Run fails. Nothing here throws.
class Watch : public ThreadStacked<Watch> {
 public:
  Watch(const void* session, int stage, bool nvtx);
  ~Watch();

  bool is_on() const { return is_recorded_ || nvtx_; }
  const void* session() const { return session_; }
  const SizedPlanPtr& plan() const { return record_.plan; }
  // Whether some recorder has no CUPTI to time the steps for it.
  bool wants_times() const { return wants_times_; }
  // Whether each step must be launched by itself, between `enter` and `leave`.
  bool wants_ranges() const { return nvtx_; }

  // For the innermost watch of this thread, if there is one.
  static void note(Note note) noexcept;

  // `label_bytes` is the footprint of what had to be made for this execution.
  void set_plan(SizedPlanPtr plan, int64_t label_bytes);

  void set_workspaces(const Workspaces& workspaces) { record_.workspaces = workspaces; }

  // A launcher that runs its steps on this thread starts the clock just before the first.
  void start_clock() noexcept;
  void enter(size_t step) noexcept {
    if (nvtx_) push_range(step);
  }
  void leave(size_t step) noexcept {
    if (marks_ != nullptr) marks_[marked_ = step + 1] = ticks();
    if (nvtx_) range_.reset();
  }

  // One that has the device time them gives the result instead; an empty one counts as a loss.
  void set_times(StepTimes times) { record_.steps = std::move(times); }

 private:
  void push_range(size_t step) noexcept;
  void hand_over();

  const void* session_;
  int stage_;
  bool nvtx_;
  bool is_recorded_ = false;
  bool wants_times_ = false;
  StageRecord record_;
  int64_t label_bytes_ = 0;
  int64_t* marks_ = nullptr;
  size_t marked_ = 0;
  std::optional<NvtxRange> range_;
};

}  // namespace strobe::trace

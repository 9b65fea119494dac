#pragma once

#include <memory>

#include "base/thread_stack.h"
#include "trace/recorder.h"

namespace strobe::trace {

// A stretch of one thread's time whose work a recorder wants: a Run, or one of ORT's events. It
// gathers records with no lock, and hands them over when it finishes or has many.
class Scope : public ThreadStacked<Scope> {
 public:
  // `session` is only compared.
  Scope(const Listener& listener, const void* session, uint64_t tag);

  const std::shared_ptr<Recorder>& recorder() const { return recorder_; }
  const SessionLabelPtr& label() const { return batch_.session; }
  bool has_cupti() const { return label()->timing == Timing::Cupti; }
  // Whether a stage's own record must hold the times of its steps.
  bool wants_times() const { return !has_cupti() && label()->timing != Timing::None; }
  uint64_t tag() const { return batch_.tag; }
  // Whether it has ever had a record.
  bool is_used() const { return is_used_; }

  void add(StageRecord stage, int64_t label_bytes);
  void add(NodeRecord node);
  void add(const Note& note);
  void set_inputs(const std::string& json) { batch_.inputs = json; }
  // Without this, the records that it still holds are discarded. Nothing may follow it.
  void finish(std::optional<Interval> run = {}, std::optional<Memory> memory = {});

  // Visits this thread's innermost scope of each open recorder, of one session or, given null, any.
  template <typename Visit>
  static void for_each(const void* session, const Visit& visit) {
    for (Scope* scope = innermost(); scope != nullptr; scope = scope->outer()) {
      if ((session == nullptr || scope->session_ == session) && scope->is_current()) visit(*scope);
    }
  }

 private:
  bool is_current() const;
  void gather(int64_t bytes);

  std::shared_ptr<Recorder> recorder_;
  const void* session_;
  Batch batch_;
  int64_t gathered_bytes_ = 0;
  bool is_used_ = false;
};

}  // namespace strobe::trace

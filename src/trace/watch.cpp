#include "trace/watch.h"

#include "base/text.h"
#include "base/try_to.h"
#include "trace/scope.h"

namespace strobe::trace {

Watch::Watch(const void* session, int stage, bool nvtx)
    : session_(session), stage_(stage), nvtx_(nvtx) {
  Scope::for_each(session, [&](const Scope& scope) {
    is_recorded_ = true;
    wants_times_ |= scope.wants_times();
  });
  if (is_recorded_) record_.time.start_ns = now_ns();
}

Watch::~Watch() {
  if (is_recorded_ && record_.plan) try_to([&] { hand_over(); });
}

void Watch::note(Note note) noexcept {
  const Watch* watch = innermost();
  if (watch == nullptr) return;
  note.stage = watch->stage_;
  try_to([&] { Scope::for_each(watch->session_, [&](Scope& scope) { scope.add(note); }); });
}

void Watch::set_plan(SizedPlanPtr plan, int64_t label_bytes) {
  record_.plan = std::move(plan);
  label_bytes_ = label_bytes;
  // Its time is in the note of the plan that it serves, so only CUPTI's records are of interest.
  if (record_.plan->label->is_folding) is_recorded_ = wants_times_ = false;
}

void Watch::start_clock() noexcept {
  StepTimes& times = record_.steps;
  if (!wants_times_ || !try_to([&] { times.marks.resize(record_.plan->size() + 1); })) return;
  marks_ = times.marks.data();
  times.span.start_ns = now_ns();
  marks_[0] = ticks();
}

void Watch::push_range(size_t step) noexcept {
  try_to([&] {
    const StepLabel& label = record_.plan->step_label(step);
    range_.emplace((label.nodes.empty() ? label.name : join(label.nodes)).c_str(), step);
  });
}

void Watch::hand_over() {
  StepTimes& times = record_.steps;
  record_.time.end_ns = now_ns();
  if (marks_ != nullptr) {
    times.last_mark = ticks();
    times.span.end_ns = record_.time.end_ns;
    times.marks.resize(marked_ + 1);
  }
  const Losses untimed{.steps = std::ssize(*record_.plan)};
  const auto give = [&](Scope& scope, StageRecord record) {
    if (!scope.wants_times()) {
      record.steps = {};
    } else if (record.steps.marks.empty()) {
      scope.recorder()->count(untimed);
    }
    scope.add(std::move(record), label_bytes_);
  };
  // There is nearly always just one, which need not get a copy.
  Scope* last = nullptr;
  Scope::for_each(session_, [&](Scope& scope) {
    if (last != nullptr) give(*last, record_);
    last = &scope;
  });
  if (last != nullptr) give(*last, std::move(record_));
}

}  // namespace strobe::trace

#include "trace/scope.h"

#include <algorithm>
#include <utility>

namespace strobe::trace {

Scope::Scope(const Listener& listener, const void* session, uint64_t tag)
    : recorder_(listener.recorder),
      session_(session),
      batch_{.tag = tag, .session = listener.session, .thread = thread_id()} {}

bool Scope::is_current() const {
  for (const Scope* inner = innermost(); inner != this; inner = inner->outer()) {
    if (inner->recorder_ == recorder_) return false;
  }
  return recorder_->is_open();
}

void Scope::add(StageRecord stage, int64_t label_bytes) {
  const size_t bytes = sizeof(stage) + stage.steps.marks.size() * sizeof(int64_t);
  batch_.label_bytes += label_bytes;
  batch_.stages.push_back(std::move(stage));
  gather(static_cast<int64_t>(bytes) + label_bytes);
}

void Scope::add(NodeRecord node) { gather(batch_.nodes.emplace_back(std::move(node)).footprint()); }

void Scope::gather(int64_t bytes) {
  // A loop may run its body any number of times.
  constexpr int64_t kMaxGatheredBytes = 256 << 10;
  is_used_ = true;
  gathered_bytes_ += bytes;
  if (gathered_bytes_ <= std::min(kMaxGatheredBytes, recorder_->policy().max_bytes / 16)) return;
  gathered_bytes_ = 0;
  recorder_->add(std::exchange(
      batch_, {.tag = batch_.tag, .session = batch_.session, .thread = batch_.thread}));
}

void Scope::add(const Note& note) {
  is_used_ = true;
  batch_.notes.push_back(note);
}

void Scope::finish(std::optional<Interval> run, std::optional<Memory> memory) {
  batch_.run = run;
  batch_.memory = memory;
  if (!run && gathered_bytes_ == 0 && batch_.notes.empty()) return;
  recorder_->add(std::move(batch_));
}

}  // namespace strobe::trace

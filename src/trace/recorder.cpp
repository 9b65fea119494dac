#include "trace/recorder.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/try_to.h"

namespace strobe::trace {

void Recorder::begin(Batch::Key key) {
  if (policy_.last_runs == 0) return;
  const std::scoped_lock lock(mutex_);
  kept_.try_emplace(key);
}

void Recorder::add(Batch&& batch) {
  if (!is_open() || (is_sealed_ && batch.device.empty())) return;
  const bool is_last = batch.is_last();
  keep(std::make_shared<const Batch>(std::move(batch)));
  if (!is_last || !has_call_) return;
  const std::scoped_lock lock(calling_);
  if (on_finish_) on_finish_();
}

void Recorder::on_finish(std::function<void()> call) {
  const std::scoped_lock lock(calling_);
  has_call_ = call != nullptr;
  on_finish_ = std::move(call);
}

void Recorder::show_to(std::function<void(const Batch&)> see) {
  const std::scoped_lock lock(mutex_);
  see_ = std::move(see);
}

void Recorder::keep(BatchPtr batch) {
  const int64_t bytes = batch->footprint();
  const int64_t steps = batch->steps();
  std::unique_lock lock(mutex_);
  if (see_ && open_) see_(*batch);
  const auto is_forgotten = [&] {
    return policy_.last_runs > 0 && !batch->span && !kept_.contains(batch->key());
  };
  if (is_forgotten()) return;
  // CUPTI's records come on a thread that serves every session, so it never waits.
  const bool fits =
      steps <= policy_.max_steps - totals_.steps && make_room(bytes, batch->device.empty(), lock);
  if (!open_ || is_forgotten()) return;
  if (policy_.last_runs > 0 && batch->is_last()) {
    finished_.push_back({batch->key(), batch->run.has_value()});
    runs_in_finished_ += batch->run ? 1 : 0;
  }
  const std::optional<Interval> run = batch->run;
  if (fits) {
    Kept& kept = kept_.try_emplace(kept_.end(), batch->key())->second;
    kept.bytes += bytes;
    bytes_ += bytes;
    if (batch->is_last()) kept.finished_as = ++finishes_;
    totals_.runs += batch->run ? 1 : 0;
    totals_.steps += steps;
    totals_.bytes += bytes;
    totals_.peak_bytes = std::max(totals_.peak_bytes, bytes_);
    kept.batches.push_back(std::move(batch));
  } else {
    totals_.losses.steps += steps;
    totals_.losses.records += std::ssize(batch->device) + (batch->span ? 1 : 0);
  }
  if (run && should_pin_ && should_pin_(*run)) {
    pins_.push_back(finishes_);
    ++holds_;
    pinned_.notify_one();
  }
  forget_surplus_runs();
  if (is_drained_ && bytes_ > policy_.max_bytes / 2) filled_.notify_one();
}

bool Recorder::make_room(int64_t bytes, bool may_wait, std::unique_lock<std::mutex>& lock) {
  // The last quarter is left to those that cannot wait.
  const auto may_go_on = [&] {
    return bytes_ <= policy_.max_bytes / 4 * 3 || !is_drained_ || !open_;
  };
  if (may_wait && !may_go_on()) {
    const int64_t start = now_ns();
    emptied_.wait(lock, may_go_on);
    totals_.waited_ns += now_ns() - start;
  }
  while (bytes_ + bytes > policy_.max_bytes && !finished_.empty()) forget_oldest();
  return bytes_ + bytes <= policy_.max_bytes;
}

// The oldest is the first to have finished: a slow Run is the one most worth keeping.
void Recorder::forget_oldest() {
  const auto [key, is_run] = finished_.front();
  bytes_ -= kept_[key].bytes;
  kept_.erase(key);
  runs_in_finished_ -= is_run ? 1 : 0;
  finished_.pop_front();
}

void Recorder::forget_surplus_runs() {
  while (holds_ == 0 && runs_in_finished_ > policy_.last_runs) forget_oldest();
}

void Recorder::count(const Losses& losses) {
  if (!is_open()) return;
  const std::scoped_lock lock(mutex_);
  totals_.losses.steps += losses.steps;
  totals_.losses.records += losses.records;
  totals_.losses.untimed += losses.untimed;
  totals_.losses.foreign += losses.foreign;
}

void Recorder::close() {
  if (!is_open()) return;
  const std::scoped_lock lock(mutex_);
  open_ = false;
  filled_.notify_all();
  pinned_.notify_all();
  emptied_.notify_all();
}

std::vector<BatchPtr> Recorder::batches() const {
  const std::scoped_lock lock(mutex_);
  std::vector<BatchPtr> all;
  for (const auto& [key, kept] : kept_)
    all.insert(all.end(), kept.batches.begin(), kept.batches.end());
  return all;
}

std::vector<BatchPtr> Recorder::whole_runs(const std::function<void()>& catch_up) {
  std::unique_lock lock(mutex_);
  const int64_t latest = finishes_;
  ++holds_;
  lock.unlock();
  try_to(catch_up);
  lock.lock();
  --holds_;
  std::vector<BatchPtr> all;
  for (const auto& [key, kept] : kept_) {
    // Where Runs are drained, one that seems unfinished may be the rest of one that has gone.
    if (kept.finished_as > latest || (kept.finished_as == 0 && policy_.last_runs > 0)) continue;
    all.insert(all.end(), kept.batches.begin(), kept.batches.end());
  }
  forget_surplus_runs();
  return all;
}

void Recorder::pin_if(std::function<bool(Interval)> test) {
  const std::scoped_lock lock(mutex_);
  should_pin_ = std::move(test);
}

bool Recorder::wait_for_pin() {
  std::unique_lock lock(mutex_);
  pinned_.wait(lock, [&] { return !pins_.empty() || !open_; });
  return !pins_.empty();
}

std::vector<BatchPtr> Recorder::take_pinned(const std::function<void()>& catch_up) {
  try_to(catch_up);
  const std::scoped_lock lock(mutex_);
  const int64_t latest = pins_.front();
  pins_.pop_front();
  --holds_;
  std::vector<BatchPtr> all;
  int64_t runs = 0;
  for (const Finished& each : std::views::reverse(finished_)) {
    const auto found = kept_.find(each.key);
    if (found == kept_.end()) continue;
    const Kept& kept = found->second;
    if (kept.finished_as == 0 || kept.finished_as > latest) continue;
    if (each.is_run && ++runs > policy_.last_runs) break;
    all.insert(all.end(), kept.batches.rbegin(), kept.batches.rend());
  }
  std::ranges::reverse(all);
  forget_surplus_runs();
  return all;
}

Totals Recorder::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

bool Recorder::wait_for_records(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto is_half_full = [&] { return bytes_ > policy_.max_bytes / 2; };
  filled_.wait_for(lock, patience, [&] { return is_half_full() || !open_; });
  return is_half_full();
}

void Recorder::stop_waiting() {
  const std::scoped_lock lock(mutex_);
  is_drained_ = false;
  emptied_.notify_all();
}

void Recorder::drain(const std::function<void(const Batch&)>& take) {
  std::unique_lock lock(mutex_);
  // Only what is there now, or busy Runs would keep the caller for ever.
  std::vector<Batch::Key> keys;
  for (const auto& [key, kept] : kept_) keys.insert(keys.end(), kept.batches.size(), key);
  for (const Batch::Key& key : keys) {
    const BatchPtr batch = kept_[key].batches.front();
    lock.unlock();
    take(*batch);
    const int64_t bytes = batch->footprint();
    lock.lock();
    std::vector<BatchPtr>& rest = kept_[key].batches;
    rest.erase(rest.begin());
    if (rest.empty()) kept_.erase(key);
    bytes_ -= bytes;
    if (bytes_ <= policy_.max_bytes / 8 * 5) emptied_.notify_all();
  }
}

}  // namespace strobe::trace

#include "cpu/threading/team.h"

#include <chrono>
#include <thread>
#include <utility>

#include "base/process.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

constexpr int kHalf = 32;
constexpr uint64_t kLowHalf = (uint64_t{1} << kHalf) - 1;

// A delay is the scheduler's doing only from this length, as no time slice is shorter.
constexpr std::chrono::microseconds kShortestStall{500};

// False if `done` is still false after some microseconds, which is about what a small step takes.
template <typename Condition>
bool spin_until(Condition done) {
  constexpr int kSpins = 400;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (done()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
  }
  return false;
}

// Spins, then lets other threads have the core. False if `done` is still false after a millisecond.
template <typename Condition>
bool wait_briefly(Condition done) {
  if (spin_until(done)) return true;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (!done()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

// The owner takes from the front and the others from the back. Negative if nothing is left.
int64_t take(std::atomic<uint64_t>& share, bool is_owner) {
  for (uint64_t tasks = share.load(); (tasks & kLowHalf) < tasks >> kHalf;) {
    if (share.compare_exchange_weak(tasks, is_owner ? tasks + 1 : tasks - kLowHalf - 1)) {
      return static_cast<int64_t>(is_owner ? tasks & kLowHalf : (tasks >> kHalf) - 1);
    }
  }
  return -1;
}

}  // namespace

Team::Team(TeamRecord& record) : record_(record), shares_(core_count()) {}

void Team::run(const runtime::Queue& pool, const std::function<void(const runtime::Queue&)>& lead) {
  const Clock::time_point start = Clock::now();
  if (shares_.size() == 1 || record_.is_resting(start)) return lead({pool.stream});
  stretch_ = {start, thread_time()};
  Clock::time_point finish;
  round_ = 0;
  dismissed_ = false;
  members_ = 1;
  const std::thread::id leader = std::this_thread::get_id();
  const auto join = [&](int64_t) {
    if (std::this_thread::get_id() != leader) return help();
    if (dismissed_) return;
    std::exception_ptr error;
    try {
      announce();
      lead({pool.stream, [this](int64_t count, const auto& task) { deal(count, task); }});
    } catch (...) {
      error = std::current_exception();
    }
    dismiss();
    finish = Clock::now();
    if (error) std::rethrow_exception(error);
  };
  pool.parallel_for(std::ssize(shares_), std::cref(join));
  // The pool's other threads took every place.
  if (!dismissed_) return lead(pool);
  // The pool has waited for each helper to notice.
  if (const auto delay = Clock::now() - finish; delay >= kShortestStall) stretch_.held_up += delay;
  review();
}

runtime::Queue Team::on_demand(const runtime::Queue& pool) {
  if (!pool.parallel_for) return pool;
  return {pool.stream, [this, &pool](int64_t count, const std::function<void(int64_t)>& task) {
            run(pool, [&](const runtime::Queue& team) {
              if (team.parallel_for) return team.parallel_for(count, task);
              for (int64_t index = 0; index < count; ++index) task(index);
            });
          }};
}

void Team::deal(int64_t count, const std::function<void(int64_t)>& task) {
  if (dismissed_) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const int64_t members = std::min<int64_t>(members_, count);
  for (int64_t member = 0; member < members; ++member) {
    shares_[member].tasks.store(count * member / members | count * (member + 1) / members << kHalf,
                                std::memory_order_release);
  }
  announce();
  stretch_.tasks += count;
  stretch_.own_tasks += work(0);
  await_tasks();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Team::await_tasks() {
  const auto are_done = [&] { return unfinished_ == 0; };
  if (spin_until(are_done)) return;
  const Clock::time_point start = Clock::now();
  while (!are_done()) std::this_thread::yield();
  const Clock::time_point end = Clock::now();
  if (end - start < kShortestStall) return;
  stretch_.held_up += end - start;
  review();
  stretch_ = {end, thread_time()};
  if (record_.is_resting(end)) dismiss();
}

void Team::review() {
  const Clock::time_point now = Clock::now();
  const Clock::duration elapsed = now - stretch_.start;
  Clock::duration lost = stretch_.held_up;
  // The leader may itself have lost its core, to a helper or because a helper has the free one.
  if (elapsed >= kShortestStall && stretch_.thread_start) {
    const auto absent = elapsed - (thread_time().value_or(elapsed) - *stretch_.thread_start);
    if (absent >= kShortestStall) lost = std::max(lost, absent);
  }
  // As if all tasks were alike, and halved, since a task is slower for being shared out.
  const double help = static_cast<double>(stretch_.tasks - stretch_.own_tasks) /
                      static_cast<double>(std::max<int64_t>(stretch_.own_tasks, 1));
  const auto saved = (elapsed - lost) * std::min(help, members_ - 1.0) / 2;
  record_.add(std::chrono::duration_cast<Clock::duration>(saved), lost, now);
}

void Team::dismiss() {
  dismissed_ = true;
  announce();
}

void Team::announce() {
  ++round_;
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(mutex_);
  wake_.notify_all();
}

void Team::help() {
  // A leader that has no place cannot start until the helpers have left theirs.
  if (!wait_briefly([&] { return round_ != 0; }) || dismissed_) return;
  const int member = members_++;
  for (uint64_t seen = round_; !dismissed_; seen = await_round_after(seen)) work(member);
}

uint64_t Team::await_round_after(uint64_t seen) {
  const auto has_come = [&] { return round_ != seen; };
  if (!wait_briefly(has_come)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, has_come);
    --sleepers_;
  }
  return round_;
}

// Returns how many tasks it did.
int64_t Team::work(int member) {
  const int members = members_;
  int64_t all = 0;
  for (int step = 0; step < members; ++step) {
    std::atomic<uint64_t>& share = shares_[(member + step) % members].tasks;
    int64_t done = 0;
    for (int64_t index = 0; (index = take(share, step == 0)) >= 0; ++done) perform(index);
    all += done;
    if (done > 0 && unfinished_.fetch_sub(done) == done) break;
  }
  return all;
}

void Team::perform(int64_t index) noexcept {
  try {
    (*task_)(index);
  } catch (...) {
    // The lowest task's error wins, so that the message does not depend on timing.
    const std::scoped_lock lock(mutex_);
    if (error_ && failed_task_ < index) return;
    error_ = std::current_exception();
    failed_task_ = index;
  }
}

}  // namespace strobe::cpu

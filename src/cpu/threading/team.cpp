#include "cpu/threading/team.h"

#include <chrono>
#include <thread>
#include <utility>

#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

constexpr int kHalf = 32;
constexpr uint64_t kLowHalf = (uint64_t{1} << kHalf) - 1;

// Spins, then lets other threads have the core. False if `done` is still false after a millisecond.
template <typename Condition>
bool wait_briefly(Condition done) {
  constexpr int kSpins = 400;  // Some microseconds, which is about what a small step takes.
  for (int spin = 0; spin < kSpins; ++spin) {
    if (done()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
  }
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

Team::Team() : shares_(core_count()) {}

void Team::run(const runtime::Queue& pool, const std::function<void(const runtime::Queue&)>& lead) {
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
    dismissed_ = true;
    announce();
    if (error) std::rethrow_exception(error);
  };
  pool.parallel_for(std::ssize(shares_), std::cref(join));
  // The pool's other threads took every place.
  if (!dismissed_) lead(pool);
}

void Team::deal(int64_t count, const std::function<void(int64_t)>& task) {
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const int64_t members = std::min<int64_t>(members_, count);
  for (int64_t member = 0; member < members; ++member) {
    shares_[member].tasks.store(count * member / members | count * (member + 1) / members << kHalf,
                                std::memory_order_release);
  }
  announce();
  work(0);
  while (!wait_briefly([&] { return unfinished_ == 0; })) continue;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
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

void Team::work(int member) {
  const int members = members_;
  for (int step = 0; step < members; ++step) {
    std::atomic<uint64_t>& share = shares_[(member + step) % members].tasks;
    int64_t done = 0;
    for (int64_t index = 0; (index = take(share, step == 0)) >= 0; ++done) perform(index);
    if (done > 0 && unfinished_.fetch_sub(done) == done) return;
  }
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

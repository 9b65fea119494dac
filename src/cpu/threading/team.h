#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "cpu/threading/team_record.h"
#include "runtime/backend.h"

namespace strobe::cpu {

// Keeps the threads of ORT's pool for a whole launch. Asking the pool for each step costs several
// microseconds and deals the tasks out anew. Here a hand-off is a few cache lines, and each thread
// starts on the same share of every step, which it probably has in its cache from the step before.
class Team {
 public:
  // The record must outlive it.
  explicit Team(TeamRecord& record);

  // Calls `lead` on this thread, with a queue whose tasks go to the team unless that is resting.
  void run(const runtime::Queue& pool, const std::function<void(const runtime::Queue&)>& lead);

  // A queue that gathers the team anew for each job, for a launch that is expected to have none.
  // The pool must outlive it.
  runtime::Queue on_demand(const runtime::Queue& pool);

 private:
  using Clock = TeamRecord::Clock;
  static constexpr size_t kCacheLine = 64;

  // What the leader has seen since it last added to the record.
  struct Stretch {
    Clock::time_point start;
    std::optional<std::chrono::nanoseconds> thread_start;
    Clock::duration held_up{};
    int64_t tasks = 0, own_tasks = 0;
  };

  // The tasks of one member that nobody has begun: the first in the low half, the end in the high.
  struct alignas(kCacheLine) Share {
    std::atomic<uint64_t> tasks = 0;
  };

  void deal(int64_t count, const std::function<void(int64_t)>& task);
  void await_tasks();
  void review();
  void dismiss();
  void announce();
  void help();
  uint64_t await_round_after(uint64_t seen);
  int64_t work(int member);
  void perform(int64_t index) noexcept;

  TeamRecord& record_;
  std::vector<Share> shares_;
  // Counts the jobs of this launch, and its start and end.
  alignas(kCacheLine) std::atomic<uint64_t> round_ = 0;
  std::atomic<bool> dismissed_ = false;
  std::atomic<int> members_ = 1;
  std::atomic<int> sleepers_ = 0;
  // Only a thread that holds one of its tasks may read it.
  const std::function<void(int64_t)>* task_ = nullptr;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;

  alignas(kCacheLine) Stretch stretch_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  int64_t failed_task_ = 0;
};

}  // namespace strobe::cpu

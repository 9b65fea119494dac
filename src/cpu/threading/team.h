#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "runtime/backend.h"

namespace strobe::cpu {

// Keeps the threads of ORT's pool for a whole launch. Asking the pool for each step costs several
// microseconds and deals the tasks out anew. Here a hand-off is a few cache lines, and each thread
// starts on the same share of every step, which it probably has in its cache from the step before.
class Team {
 public:
  Team();

  // Calls `lead` on this thread, with a queue whose tasks go to the team.
  void run(const runtime::Queue& pool, const std::function<void(const runtime::Queue&)>& lead);

 private:
  static constexpr size_t kCacheLine = 64;

  // The tasks of one member that nobody has begun: the first in the low half, the end in the high.
  struct alignas(kCacheLine) Share {
    std::atomic<uint64_t> tasks = 0;
  };

  void deal(int64_t count, const std::function<void(int64_t)>& task);
  void announce();
  void help();
  uint64_t await_round_after(uint64_t seen);
  void work(int member);
  void perform(int64_t index) noexcept;

  std::vector<Share> shares_;
  // Counts the jobs of this launch, and its start and end.
  alignas(kCacheLine) std::atomic<uint64_t> round_ = 0;
  std::atomic<bool> dismissed_ = false;
  std::atomic<int> members_ = 1;
  std::atomic<int> sleepers_ = 0;
  // Only a thread that holds one of its tasks may read it.
  const std::function<void(int64_t)>* task_ = nullptr;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  int64_t failed_task_ = 0;
};

}  // namespace strobe::cpu

#include "base/threads.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "base/process.h"
#include "base/try_to.h"

namespace strobe {

void on_own_threads(int64_t count, const std::function<void(int64_t)>& task) {
  // More would gain little, since such work is bound by memory.
  constexpr int64_t kMaxThreads = 8;
  GuardedTasks tasks(task);
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) tasks.run(index);
  };
  std::vector<std::thread> helpers;
  // Whatever cannot be started is done by the others.
  try_to([&] {
    const int64_t threads = count > 1 ? std::min({count, allowed_cores(), kMaxThreads}) : 1;
    while (std::ssize(helpers) + 1 < threads) helpers.emplace_back(work);
  });
  work();
  for (std::thread& helper : helpers) helper.join();
  tasks.rethrow();
}

void GuardedTasks::run(int64_t index) noexcept {
  try {
    task_(index);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    if (error_ && index > failed_task_) return;
    error_ = std::current_exception();
    failed_task_ = index;
  }
}

void GuardedTasks::rethrow() const {
  if (error_) std::rethrow_exception(error_);
}

}  // namespace strobe

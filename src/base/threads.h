#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>

namespace strobe {

// Runs task(0) to task(count - 1) on host threads, waits, and rethrows what a task threw.
using ParallelFor = std::function<void(int64_t count, const std::function<void(int64_t)>& task)>;

// A ParallelFor for while a session is being made, when ORT lends no pool. Its few threads have
// ended when it returns.
void on_own_threads(int64_t count, const std::function<void(int64_t)>& task);

// Tasks that throw nothing into the threads that run them.
class GuardedTasks {
 public:
  explicit GuardedTasks(const std::function<void(int64_t)>& task) : task_(task) {}

  void run(int64_t index) noexcept;
  // The lowest task's error wins, so that the message does not depend on timing.
  void rethrow() const;

 private:
  const std::function<void(int64_t)>& task_;
  std::mutex mutex_;
  std::exception_ptr error_;
  int64_t failed_task_ = 0;
};

}  // namespace strobe

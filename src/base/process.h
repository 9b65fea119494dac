#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace strobe {

int32_t process_id();
// Makes no system call after a thread's first.
int32_t thread_id();
std::string host_name();
// The cores that the process may run on.
int64_t allowed_cores();
// How long this thread has had a core, if the system counts that finely.
std::optional<std::chrono::nanoseconds> thread_time();
// In bytes, or at most 0 if the system does not know. The cpuinfo library would say, but no
// registry that the build uses has it.
int64_t level_2_cache_size();

// The one mutex that a forked child is sure to find unlocked, since a fork waits for it.
std::mutex& fork_safe_mutex();

// Remembers the process that made it. A forked child has none of its parent's threads, and finds
// their locks as they were, so it must leave alone whatever uses either.
class Birth {
 public:
  Birth();
  bool is_this_process() const;

 private:
  int forks_;
};

}  // namespace strobe

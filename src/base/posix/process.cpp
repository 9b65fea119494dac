#include "base/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>
#include <thread>

namespace strobe {
namespace {

std::atomic<int> fork_count = 0;

int forks() {
  [[maybe_unused]] static const int watching =
      pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
  return fork_count.load(std::memory_order_relaxed);
}

}  // namespace

int32_t process_id() { return getpid(); }

int32_t thread_id() {
  thread_local int32_t id = 0;
  thread_local int known_after = -1;
  if (known_after != forks()) {
    known_after = forks();
    id = static_cast<int32_t>(syscall(SYS_gettid));  // glibc has gettid only from 2.30.
  }
  return id;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// The main thread's, since the caller may be pinned to one core of the many that its pool has.
int64_t allowed_cores() {
  cpu_set_t cores;
  const bool is_known = sched_getaffinity(getpid(), sizeof cores, &cores) == 0;
  return is_known ? CPU_COUNT(&cores) : std::thread::hardware_concurrency();
}

std::optional<std::chrono::nanoseconds> thread_time() {
  timespec time{};
  if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) != 0) return std::nullopt;
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

int64_t level_2_cache_size() { return sysconf(_SC_LEVEL2_CACHE_SIZE); }

std::mutex& fork_safe_mutex() {
  static std::mutex& mutex = *new std::mutex;  // Never destroyed: threads may outlive statics.
  constexpr auto kUnlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int watching =
      pthread_atfork([] { mutex.lock(); }, kUnlock, kUnlock);
  return mutex;
}

Birth::Birth() : forks_(forks()) {}

bool Birth::is_this_process() const { return forks_ == forks(); }

}  // namespace strobe

#include "base/process.h"

#include <windows.h>

#include <array>
#include <bit>
#include <thread>
#include <vector>

#include "base/path.h"

namespace strobe {

int32_t process_id() { return static_cast<int32_t>(GetCurrentProcessId()); }

int32_t thread_id() { return static_cast<int32_t>(GetCurrentThreadId()); }

std::string host_name() {
  std::array<wchar_t, 256> name{};
  DWORD length = name.size();
  return GetComputerNameExW(ComputerNameDnsHostname, name.data(), &length) != 0
             ? text_of(name.data())
             : "";
}

// A process that may use all of its group of processors may use the other groups too.
int64_t allowed_cores() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  const bool is_confined =
      GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != all;
  return is_confined ? std::popcount(own) : std::thread::hardware_concurrency();
}

// GetThreadTimes moves in steps of 16 ms.
std::optional<std::chrono::nanoseconds> thread_time() { return std::nullopt; }

int64_t level_2_cache_size() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> all(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (GetLogicalProcessorInformation(all.data(), &bytes) == 0) return 0;
  for (const auto& each : all) {
    if (each.Relationship == RelationCache && each.Cache.Level == 2) return each.Cache.Size;
  }
  return 0;
}

std::mutex& fork_safe_mutex() {
  static std::mutex& mutex = *new std::mutex;  // Never destroyed: threads may outlive statics.
  return mutex;
}

// There is no fork, so this never changes.
Birth::Birth() : forks_(process_id()) {}

bool Birth::is_this_process() const { return forks_ == process_id(); }

}  // namespace strobe

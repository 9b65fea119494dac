#include "base/host_memory.h"

#include <algorithm>
#include <mutex>

#include "base/control_groups.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/process.h"

namespace strobe {
namespace {

// This share of what is available is left for all that is not checked.
constexpr int64_t kMarginShare = 16;

std::optional<int64_t> room_in_group(const std::filesystem::path& folder, bool is_unified) {
  const auto limit = number_in(folder / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::nullopt;
  const auto used = number_in(folder / (is_unified ? "memory.current" : "memory.usage_in_bytes"));
  const std::filesystem::path statistics = folder / "memory.stat";
  const auto cache = is_unified
                         ? number_in(statistics, {"active_file", "inactive_file"})
                         : number_in(statistics, {"total_active_file", "total_inactive_file"});
  return *limit - std::clamp<int64_t>(used.value_or(0) - cache.value_or(0), 0, *limit);
}

void require_fit(int64_t bytes, int64_t available) {
  require<OutOfMemory>(
      bytes <= available - available / kMarginShare,
      "out of memory: {} bytes are needed on the host and {} are available; free some or use "
      "smaller inputs",
      bytes, available);
}

}  // namespace

std::optional<int64_t> available_memory(const std::filesystem::path& root) {
  const std::optional<int64_t> kilobytes = number_in(root / "proc/meminfo", {"MemAvailable:"});
  if (!kilobytes) return std::nullopt;
  int64_t least = *kilobytes * 1024;
  for (const auto& [folder, is_unified] : control_groups("memory", root)) {
    least = std::min(least, room_in_group(folder, is_unified).value_or(least));
  }
  return least + number_in(root / "proc/meminfo", {"SwapFree:"}).value_or(0) * 1024;
}

void require_host_memory(int64_t bytes) {
  if (bytes < kCheckedBytes) return;
  if (const std::optional<int64_t> available = available_memory()) require_fit(bytes, *available);
}

void require_host_memory_with_reuse(int64_t bytes) {
  if (bytes < kCheckedBytes) return;
  const std::optional<int64_t> available = available_memory();
  const int64_t own = number_in("/proc/self/status", {"VmRSS:"}).value_or(0) * 1024;
  if (available && bytes > *available + own) require_fit(bytes, *available);
}

void secure_host_memory(std::span<const std::span<std::byte>> ranges) {
  int64_t bytes = 0;
  for (const std::span<std::byte> range : ranges) bytes += std::ssize(range);
  if (bytes < kCheckedBytes) return;

  // In a forked child, a thread that is gone may hold the lock.
  static const Birth birth;
  static std::mutex& taking = *new std::mutex;
  std::unique_lock lock(taking, std::defer_lock);
  if (birth.is_this_process()) lock.lock();

  const std::optional<int64_t> available = available_memory();
  if (!available || bytes < *available / kMarginShare) return;
  for (const std::span<std::byte> range : ranges) bytes -= resident_bytes(range);
  require_fit(bytes, *available);
  for (const std::span<std::byte> range : ranges) populate_pages(range);
}

}  // namespace strobe

#include "cpu/threading/tasks.h"

#include <bit>

#include "base/control_groups.h"
#include "base/process.h"

namespace strobe::cpu {
namespace {

// A hand-off, and fetching a task's data from another core, take about half as long.
constexpr int64_t kMinCycles = 5'000;
// ORT does not tell a plugin the size of its pool. Several tasks for each core suit any size, and
// even out cores that are shared or slower.
constexpr int64_t kTasksPerCore = 16;

}  // namespace

int64_t core_count() {
  static const int64_t cores =
      std::clamp(allowed_cores(), int64_t{1}, core_quota().value_or(INT64_MAX));
  return cores;
}

int64_t second_level_cache_bytes() {
  // Virtual machines, and most Arm systems, may not say. Zen 2 and Zen 3 have this much.
  constexpr int64_t kUsual = 512 << 10;
  static const int64_t told = level_2_cache_size();
  return told > 0 ? told : kUsual;
}

bool comes_from_afar(const plan::Buffer& buffer, int64_t bytes) {
  return buffer.kind != plan::Buffer::Kind::Cursor &&
         bytes > core_count() * second_level_cache_bytes();
}

int64_t task_count(int64_t cycles) {
  const auto worth = static_cast<uint64_t>(std::max<int64_t>(cycles / kMinCycles, 1));
  return std::min(static_cast<int64_t>(std::bit_floor(worth)), core_count() * kTasksPerCore);
}

}  // namespace strobe::cpu

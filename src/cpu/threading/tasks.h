#pragma once

#include <algorithm>
#include <functional>

#include "base/rounding.h"
#include "runtime/backend.h"

namespace strobe::cpu {

// Those that the process may use, by its affinity and its container's quota.
int64_t core_count();

// Of one core. It may size blocks, but never set the order of a sum.
int64_t second_level_cache_bytes();

// Whether a buffer is too large to be in its readers' caches, so that they should ask for it early.
bool comes_from_afar(const plan::Buffer& buffer, int64_t bytes);

// How many tasks to make of work that takes about this many cycles on one core.
int64_t task_count(int64_t cycles);

struct Division {
  int64_t quotient, remainder;
};

// Of numbers that are not negative. Dividing 64 bits takes up to 90 cycles on older Xeons.
inline Division divide(int64_t a, int64_t b) {
  if (((a | b) >> 32) != 0) return {a / b, a % b};
  const auto x = static_cast<uint32_t>(a);
  const auto y = static_cast<uint32_t>(b);
  return {x / y, x % y};
}

// The size of even pieces of `total` that are at most `most`.
inline int64_t even_piece(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

// Where part `index` of `parts` even parts of `count` starts.
inline int64_t part_start(int64_t count, int64_t index, int64_t parts) {
  return divide(count * index, parts).quotient;
}

// Calls work(first, end) on about `tasks` even ranges that cover 0 to `count`, on the Run's
// threads.
template <typename Work>
void for_ranges(const runtime::Queue& queue, int64_t count, int64_t tasks, const Work& work) {
  tasks = std::min(tasks, count);
  if (tasks <= 1 || !queue.parallel_for) return work(0, count);
  const auto task = [&work, count, tasks](int64_t i) {
    work(part_start(count, i, tasks), part_start(count, i + 1, tasks));
  };
  queue.parallel_for(tasks, std::cref(task));
}

}  // namespace strobe::cpu

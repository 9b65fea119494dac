// The routines that choose among the elements of each row: Sort and Suppress.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

constexpr uint64_t kSign = uint64_t{1} << 63;
// Elements are passed over this many at a time.
constexpr int64_t kChunk = 16;

// A number that orders as the element does.
template <typename T>
uint64_t key_of(T x) {
  if constexpr (std::is_class_v<T>) {
    return key_of(x.to_float());
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(x)) return std::numeric_limits<uint64_t>::max();
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(x) + 0.0);  // -0 becomes 0.
    return bits ^ ((0 - (bits >> 63)) | kSign);
  } else if constexpr (std::is_signed_v<T>) {
    return static_cast<uint64_t>(int64_t{x}) ^ kSign;
  } else {
    return x;
  }
}

// False only if none of a chunk comes before `worst`.
template <typename T>
bool may_beat(const T* chunk, T worst, bool descending) {
  if constexpr (std::is_class_v<T>) {
    return true;
  } else {
    int losers = 0;
    if (descending) {
      for (int64_t i = 0; i < kChunk; ++i) losers += chunk[i] <= worst ? 1 : 0;
    } else {
      for (int64_t i = 0; i < kChunk; ++i) losers += chunk[i] >= worst ? 1 : 0;
    }
    return losers < kChunk;
  }
}

// A key and a position.
using Entries = std::vector<std::pair<uint64_t, int64_t>>;

// Fills `best`, in order. It is a heap with the worst on top, which soon few elements can beat.
template <typename T>
void choose_best(const std::byte* elements, int64_t length, bool descending, Entries& best) {
  const auto* row = reinterpret_cast<const T*>(elements);
  const uint64_t flip = descending ? ~uint64_t{0} : 0;
  int64_t at = 0;
  for (; at < std::ssize(best); ++at) best[at] = {key_of(row[at]) ^ flip, at};
  if (at < length) std::ranges::make_heap(best);
  while (at < length) {
    const int64_t end = std::min(at + kChunk, length);
    if (end - at == kChunk && !may_beat(row + at, row[best[0].second], descending)) at = end;
    for (; at < end; ++at) {
      const uint64_t key = key_of(row[at]) ^ flip;
      if (key >= best[0].first) continue;
      std::ranges::pop_heap(best);
      best.back() = {key, at};
      std::ranges::push_heap(best);
    }
  }
  std::ranges::sort(best);
}

bool overlap_more_than(const float* a, const float* b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return false;
  const float areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
  return height * width / (areas - height * width) > threshold;
}

}  // namespace

BoundStep bind_routine(const ir::Sort& sort, const plan::RoutineCall& call,
                       const Binding& binding) {
  const Operand input(call.operands[0], binding);
  const Operand out(call.result, binding);
  const auto choose = with_type(input.type, []<typename T>(T) { return &choose_best<T>; });
  return [=](const Launch& launch) {
    const int64_t length = input.shape[1];
    const auto sort_rows = [&](int64_t first, int64_t end) {
      Entries best(out.shape[1]);
      int64_t* positions = out.in<int64_t>(launch) + first * out.shape[1];
      for (int64_t row = first; row < end; ++row) {
        choose(input.in(launch) + row * length * byte_size(input.type), length, sort.descending,
               best);
        for (const auto& entry : best) *positions++ = entry.second;
      }
    };
    for_ranges(launch.queue, out.shape[0], task_count(out.shape[0] * (length + 100 * out.shape[1])),
               sort_rows);
  };
}

BoundStep bind_routine(const ir::Suppress&, const plan::RoutineCall& call, const Binding& binding) {
  return [operands = settle(call.operands, binding),
          out = Operand(call.result, binding)](const Launch& launch) {
    using enum ir::Suppress::Operand;
    const float threshold = *operands[Threshold].in<float>(launch);
    const int64_t limit = *operands[Limit].in<int64_t>(launch);
    const int64_t length = out.shape[1];
    const auto suppress_rows = [&](int64_t first, int64_t end) {
      std::vector<const float*> kept;
      for (int64_t at = first * length; at < end * length; ++at) {
        if (at % length == 0) kept.clear();
        const float* box = operands[Boxes].in<float>(launch) + 4 * at;
        const auto hides_it = [&](const float* other) {
          return overlap_more_than(other, box, threshold);
        };
        const bool keeps = operands[Candidates].in<uint8_t>(launch)[at] != 0 &&
                           std::ssize(kept) < limit && std::ranges::none_of(kept, hides_it);
        if (keeps) kept.push_back(box);
        out.in<bool>(launch)[at] = keeps;
      }
    };
    for_ranges(launch.queue, out.shape[0], task_count(out.shape[0] * length * 50), suppress_rows);
  };
}

}  // namespace strobe::cpu

#include "cpu/elementwise/gather.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "ir/movement.h"

namespace strobe::cpu {
namespace {

// Adds what one lookup contributes to the offsets of `count` points, `step` indices apart.
void look_up(const Operation& gather, size_t k, const int64_t* indices, int64_t step,
             int64_t* offsets, int64_t count) {
  const auto [stride, extent] = gather.lookups[k];
  for (int64_t at = 0; at < count; ++at) {
    int64_t i = indices[at * step];
    if (static_cast<uint64_t>(i) >= static_cast<uint64_t>(extent)) [[unlikely]] {
      if (i < -extent || i >= extent)
        fail("{}: {}", gather.blame, ir::index_out_of_range(i, extent));
      i += extent;
    }
    offsets[at] += i * stride;
  }
}

template <size_t Bytes>
void pick(const std::byte* from, const int64_t* offsets, std::byte* to, int64_t count) {
#pragma GCC unroll 4
  for (int64_t at = 0; at < count; ++at) {
    std::memcpy(to + at * Bytes, from + offsets[at] * int64_t{Bytes}, Bytes);
  }
}

// Where the columns of a part lie from the start of any of its rows.
struct Columns {
  std::vector<int64_t> offsets;
  // Where each run of adjacent ones ends. Empty if they are too short to be worth copying.
  std::vector<int64_t> run_ends;

  void find_runs() {
    const auto count = std::ssize(offsets);
    run_ends.clear();
    for (int64_t at = 1; at <= count; ++at) {
      if (at == count || offsets[at] != offsets[at - 1] + 1) run_ends.push_back(at);
      if (std::ssize(run_ends) > 1 + count / 24) return run_ends.clear();
    }
  }
};

class PartGatherer {
 public:
  PartGatherer(const Operation& gather, std::span<const Indices> indices, Rectangle part)
      : gather_(gather), indices_(indices), part_(part) {}

  // `start` is the address of the window's corner, and `to` is where the part's goes.
  void run(const std::byte* buffer, int64_t start, std::byte* to, int64_t row_bytes) const {
    thread_local Columns room;
    thread_local std::vector<int64_t> room_for_points;
    Columns& columns = room;
    std::vector<int64_t>& points = room_for_points;
    const Strides strides = gather_.address.in_tile;
    const int64_t bytes = gather_.element_bytes;
    const bool by_point = has(true, true);
    const bool by_row = !by_point && !has(false, true);
    if (!by_row) {
      columns.offsets.resize(part_.columns);
      for (int64_t at = 0; at < part_.columns; ++at) columns.offsets[at] = at * strides.column;
      add_lookups(false, true, part_.row, columns.offsets);
      if (!by_point) columns.find_runs();
    }
    start += part_.column * strides.column;
    add_lookups(false, false, part_.row, {&start, 1});
    for (int64_t row = part_.row; row < part_.row + part_.rows; ++row, to += row_bytes) {
      int64_t offset = start + row * strides.row;
      add_lookups(true, false, row, {&offset, 1});
      const std::byte* from = buffer + offset * bytes;
      if (by_row) {
        gather_.copy(from, strides, to, {0, 1}, 1, part_.columns);
      } else if (by_point) {
        points = columns.offsets;
        add_lookups(true, true, row, points);
        pick_all(from, points, to);
      } else if (columns.run_ends.empty()) {
        pick_all(from, columns.offsets, to);
      } else {
        int64_t first = 0;
        for (const int64_t end : columns.run_ends) {
          gather_.copy(from + columns.offsets[first] * bytes, {0, 1}, to + first * bytes, {0, 1}, 1,
                       end - first);
          first = end;
        }
      }
    }
  }

 private:
  bool changes_so(const Indices& each, bool down, bool across) const {
    return (each.strides.row != 0 && part_.rows > 1) == down &&
           (each.strides.column != 0) == across;
  }
  bool has(bool down, bool across) const {
    return std::ranges::any_of(indices_,
                               [&](auto& each) { return changes_so(each, down, across); });
  }

  // Of the lookups that change just so.
  void add_lookups(bool down, bool across, int64_t row, std::span<int64_t> offsets) const {
    for (size_t k = 0; k < indices_.size(); ++k) {
      if (!changes_so(indices_[k], down, across)) continue;
      const auto& [data, strides] = indices_[k];
      look_up(gather_, k, data + row * strides.row + part_.column * strides.column, strides.column,
              offsets.data(), std::ssize(offsets));
    }
  }

  void pick_all(const std::byte* from, const std::vector<int64_t>& offsets, std::byte* to) const {
    switch (gather_.element_bytes) {
      case 1: return pick<1>(from, offsets.data(), to, part_.columns);
      case 2: return pick<2>(from, offsets.data(), to, part_.columns);
      case 4: return pick<4>(from, offsets.data(), to, part_.columns);
      default: return pick<8>(from, offsets.data(), to, part_.columns);
    }
  }

  const Operation& gather_;
  std::span<const Indices> indices_;
  Rectangle part_;
};

}  // namespace

void gather_tile(const Operation& gather, const TileWindow& window, const std::byte* buffer,
                 std::span<const Indices> indices, std::byte* out) {
  const int64_t row_bytes = window.columns * gather.element_bytes;
  window.for_each_inside(gather.limits, [&](Rectangle part) {
    PartGatherer(gather, indices, part)
        .run(buffer, gather.address.at(window.position),
             out + part.row * row_bytes + part.column * gather.element_bytes, row_bytes);
  });
}

}  // namespace strobe::cpu

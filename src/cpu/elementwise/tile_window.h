#pragma once

#include <algorithm>

#include "base/rounding.h"
#include "cpu/elementwise/tiled_kernel.h"

namespace strobe::cpu {

struct Rectangle {
  int64_t row, rows, column, columns;
};

// The points of a kernel that an operation is working on, and which of them its limits admit.
struct TileWindow {
  const std::vector<int64_t>& position;
  int64_t rows = 0, columns = 0;

  int64_t points() const { return rows * columns; }

  // Whether every limit holds on all of it.
  bool is_inside(const std::vector<Limit>& limits) const {
    return std::ranges::all_of(limits, [&](const Limit& limit) {
      const int64_t corner = limit.index.at(position);
      const int64_t down = limit.index.in_tile.row * (rows - 1);
      const int64_t across = limit.index.in_tile.column * (columns - 1);
      return corner + std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0) >= 0 &&
             corner + std::max<int64_t>(down, 0) + std::max<int64_t>(across, 0) < limit.extent;
    });
  }

  // Visits rectangles that together are where all limits hold.
  template <typename Visit>
  void for_each_inside(const std::vector<Limit>& limits, Visit visit) const {
    int64_t top = 0;
    int64_t bottom = rows;
    bool slanted = false;
    for (const Limit& limit : limits) {
      const Strides strides = limit.index.in_tile;
      if (strides.column == 0)
        clip(limit.index.at(position), strides.row, limit.extent, top, bottom);
      slanted = slanted || (strides.column != 0 && strides.row != 0);
    }
    const int64_t height = slanted ? 1 : bottom - top;
    for (int64_t row = top; row < bottom; row += height) {
      int64_t left = 0;
      int64_t right = columns;
      for (const Limit& limit : limits) {
        const Strides strides = limit.index.in_tile;
        if (strides.column == 0) continue;
        clip(limit.index.at(position) + row * strides.row, strides.column, limit.extent, left,
             right);
      }
      if (left < right) visit(Rectangle{row, height, left, right - left});
    }
  }

 private:
  // Narrows [first, end) to where 0 <= start + step * i < extent.
  static void clip(int64_t start, int64_t step, int64_t extent, int64_t& first, int64_t& end) {
    if (step < 0) start = extent - 1 - start, step = -step;
    if (step == 0) {
      if (start < 0 || start >= extent) end = first;
      return;
    }
    first = std::max(first, step == 1 ? -start : ceil_div(-start, step));
    end = std::min(end, step == 1 ? extent - start : ceil_div(extent - start, step));
  }
};

}  // namespace strobe::cpu

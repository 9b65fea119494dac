#pragma once

#include <span>

#include "cpu/elementwise/tile_window.h"

namespace strobe::cpu {

// The indices of one lookup over a window. A stride is 0 wherever they cannot change.
struct Indices {
  const int64_t* data;
  Strides strides;
};

// Fills the dense `out` wherever the gather's limits hold. Throws if an index is out of range.
void gather_tile(const Operation& gather, const TileWindow& window, const std::byte* buffer,
                 std::span<const Indices> indices, std::byte* out);

}  // namespace strobe::cpu

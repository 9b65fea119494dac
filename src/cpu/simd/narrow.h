#pragma once

#include "cpu/simd/vector.h"

// Matmuls with too few columns to fill a vector. Their vectors run along the depth instead.
namespace strobe::cpu {
namespace {

inline float with_head(float sum, const Head& end, int column, int64_t offset) {
  if (end.scale) sum *= end.scale[column];
  if (end.bias) sum += end.bias[column];
  if (end.addend) sum += end.addend[offset];
  return sum < end.low ? end.low : sum > end.high ? end.high : sum;
}

template <int Rows, int Columns>
[[gnu::flatten]] void run_narrow_rows(const Tile& tile, int64_t first) {
  for (; first + Rows <= tile.rows; first += Rows) {
    Floats sums[Rows][Columns];
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(c, Columns) sums[r][c] = 0.0F;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const void* const* a = tile.a + tap * tile.a_tap_stride + first;
      const auto step = [&](int64_t k, int64_t count) {
        STROBE_UNROLLED_FOR(c, Columns) {
          const Floats weights = load_part(tile.b + (c * tile.taps + tap) * tile.depth + k, count);
          STROBE_UNROLLED_FOR(r, Rows) {
            sums[r][c] = xsimd::fma(load_part(static_cast<const float*>(a[r]) + k, count), weights,
                                    sums[r][c]);
          }
        }
      };
      int64_t k = 0;
      for (; k + kLanes <= tile.depth; k += kLanes) step(k, kLanes);
      if (k < tile.depth) step(k, tile.depth - k);
    }
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(c, Columns) {
      const int64_t offset = (first + r) * tile.out_stride + c;
      tile.out[offset] = with_head(xsimd::reduce_add(sums[r][c]), tile.head, c, offset);
    }
  }
  if constexpr (Rows > 1) run_narrow_rows<1, Columns>(tile, first);
}

template <int Columns = kNarrowColumns>
void multiply_narrow(const Tile& tile) {
  if constexpr (Columns > 1) {
    if (tile.columns < Columns) return multiply_narrow<Columns - 1>(tile);
  }
  run_narrow_rows<Columns == 1 ? kTileRows : kTileRows / 2, Columns>(tile, 0);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/dot.h"

// The register tile for bytes and bfloat16. It is that of floats, with a word for each float.
namespace strobe::cpu {
namespace {

// As many times `Rows` rows as there are from `first` on, and then the rest.
template <typename Dot, bool Flips, int Rows, int Vectors>
[[gnu::flatten, gnu::noinline]] void run_dot_rows(const Tile& tile, int64_t first,
                                                  const std::byte* prefetch) {
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t out_stride = tile.out_stride;
  for (; first + Rows <= tile.rows; first += Rows) {
    float* const out = tile.out + first * out_stride;
    Words sums[Rows][Vectors];
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) {
      sums[r][v] = tile.resumes ? load_words(out + r * out_stride + v * kLanes) : Words(0);
    }
    const float* b = tile.b;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const std::byte* a[Rows];
      STROBE_UNROLLED_FOR(r, Rows) {
        a[r] = static_cast<const std::byte*>(tile.a[tap * tile.a_tap_stride + first + r]);
      }
      int64_t at = tile.a_offset * kWordBytes;
      const int64_t end = at + tile.depth * kWordBytes;
      do {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        typename Dot::Operand weights[Vectors];
        STROBE_UNROLLED_FOR(v, Vectors) weights[v] = Dot::right(load_words(b + v * kLanes));
        b += Vectors * kLanes;
        STROBE_UNROLLED_FOR(r, Rows) {
          int32_t word = 0;
          std::memcpy(&word, a[r] + at, kWordBytes);
          const auto x = Dot::left(Flips ? Words(word) ^ static_cast<int32_t>(0x8080'8080) : Words(word));
          STROBE_UNROLLED_FOR(v, Vectors) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
        }
      } while ((at += kWordBytes) < end);
    }
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) {
      as_floats(sums[r][v]).store_aligned(out + r * out_stride + v * kLanes);
    }
  }
  if constexpr (Rows > 1) {
    constexpr int kFewer = Rows > 2 ? Rows - 2 : 1;
    if (first < tile.rows) run_dot_rows<Dot, Flips, kFewer, Vectors>(tile, first, prefetch);
  }
}

template <typename Dot, bool Flips, int Vectors = kTileVectors>
void run_dot_tile(const Tile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes) return run_dot_tile<Dot, Flips, Vectors - 1>(tile);
  }
  run_dot_rows<Dot, Flips, Dot::kRows, Vectors>(tile, 0, tile.prefetch);
}

inline void run_byte_tile(const Tile& tile) {
  tile.flips ? run_dot_tile<ByteDot, true>(tile) : run_dot_tile<ByteDot, false>(tile);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/storage.h"

// The register tile behind every matmul and convolution.
namespace strobe::cpu {
namespace {

enum class TileKind : uint8_t { Dense, Grouped };

// The sums of `Rows` rows from `first` on.
template <int Rows, int Vectors>
class TileSums {
 public:
  [[gnu::always_inline]] TileSums(const Tile& tile, int64_t first)
      : tile_(tile), first_(first), last_lanes_(tile.columns - (Vectors - 1) * kLanes) {
    update([](Floats, int, int) { return Floats(0.0F); });
  }

  template <DType Type>
  [[gnu::always_inline]] void multiply(const std::byte*& ahead) {
    const auto* b = reinterpret_cast<const std::byte*>(tile_.b);
    const std::byte* prefetch = ahead;
    const int64_t prefetch_step = tile_.prefetch_step;
    for (int64_t tap = 0; tap < tile_.taps; ++tap) {
      const float* a[Rows];
      STROBE_UNROLLED_FOR(r, Rows) a[r] = row_at(tap, r);
      for (int64_t k = 0; k < tile_.depth; ++k) {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        Floats weights[Vectors];
        STROBE_UNROLLED_FOR(v, Vectors)
        weights[v] = load_as_floats<Type>(b + v * kLanes * kBytesOf<Type>, kLanes);
        b += Vectors * kLanes * kBytesOf<Type>;
        update(
            [&](Floats sum, int r, int v) { return xsimd::fma(Floats(a[r][k]), weights[v], sum); });
      }
    }
    ahead = prefetch;
  }

  // Each lane picks its group's float from a vector that holds all of theirs.
  [[gnu::always_inline]] void multiply_grouped() {
    alignas(sizeof(Floats)) static constexpr uint32_t kLaneNumbers[] = {
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const int shift = __builtin_ctzll(tile_.group_columns);
    const int64_t floats = (kLanes >> shift) * tile_.depth;
    const int64_t last_floats = (last_lanes_ >> shift) * tile_.depth;
    const auto firsts = (Vector<uint32_t>::load_aligned(kLaneNumbers) >> shift) *
                        static_cast<uint32_t>(tile_.depth);
    const float* b = tile_.b;
    for (int64_t tap = 0; tap < tile_.taps; ++tap) {
      Vector<uint32_t> picks = firsts;
      for (int64_t k = 0; k < tile_.depth; ++k, picks += 1U, b += Vectors * kLanes) {
        update([&](Floats sum, int r, int v) {
          const Floats all =
              load_part(row_at(tap, r) + v * floats, v + 1 < Vectors ? floats : last_floats);
          return xsimd::fma(xsimd::swizzle(all, picks), Floats::load_aligned(b + v * kLanes), sum);
        });
      }
    }
  }

  // The sums take long enough for these lines to arrive.
  [[gnu::always_inline]] void prefetch_results() const {
    const auto fetch = [&](const float* matrix) {
      STROBE_UNROLLED_FOR(r, Rows) {
        for (int at = 0; at < Vectors * kLanes; at += kBlock) {
          __builtin_prefetch(matrix + (first_ + r) * tile_.out_stride + at, 0, 2);
        }
      }
    };
    if (!tile_.resumes) fetch(tile_.out);
    if (tile_.finishes && tile_.head.addend) fetch(tile_.head.addend);
  }

  [[gnu::always_inline]] void store() {
    const int64_t stride = tile_.out_stride;
    float* const out = tile_.out + first_ * stride;
    if (tile_.resumes) add_matrix(out);
    if (tile_.finishes) apply(tile_.head);
    STROBE_UNROLLED_FOR(r, Rows) {
      STROBE_UNROLLED_FOR(v, Vectors - 1)
      sums_[r][v].store_unaligned(out + r * stride + v * kLanes);
      store_part(out + r * stride + (Vectors - 1) * kLanes, sums_[r][Vectors - 1], last_lanes_);
    }
  }

 private:
  template <typename Function>
  [[gnu::always_inline]] void update(Function function) {
    STROBE_UNROLLED_FOR(r, Rows) {
      STROBE_UNROLLED_FOR(v, Vectors) sums_[r][v] = function(sums_[r][v], r, v);
    }
  }

  [[gnu::always_inline]] const float* row_at(int64_t tap, int r) const {
    return static_cast<const float*>(tile_.a[tap * tile_.a_tap_stride + first_ + r]) +
           tile_.a_offset;
  }

  [[gnu::always_inline]] Floats load(const float* row, int v) const {
    return v + 1 < Vectors ? Floats::load_unaligned(row + v * kLanes)
                           : load_part(row + v * kLanes, last_lanes_);
  }

  [[gnu::always_inline]] void add_matrix(const float* matrix) {
    update([&](Floats sum, int r, int v) { return sum + load(matrix + r * tile_.out_stride, v); });
  }

  [[gnu::always_inline]] void apply(const Head& end) {
    if (end.scale) update([&](Floats sum, int, int v) { return sum * load(end.scale, v); });
    if (end.bias) update([&](Floats sum, int, int v) { return sum + load(end.bias, v); });
    if (end.addend) add_matrix(end.addend + first_ * tile_.out_stride);
    if (end.low != -kInfinity) update([&](Floats sum, int, int) { return at_least(sum, end.low); });
    if (end.high != kInfinity) update([&](Floats sum, int, int) { return at_most(sum, end.high); });
  }

  const Tile& tile_;
  int64_t first_;
  int64_t last_lanes_;
  Floats sums_[Rows][Vectors];
};

// As many times `Rows` rows as there are from `first` on, and then the rest.
template <TileKind Kind, int Rows, int Vectors>
[[gnu::flatten, gnu::noinline]] void run_rows(const Tile& tile, int64_t first,
                                              const std::byte* prefetch) {
  for (; first + Rows <= tile.rows; first += Rows) {
    TileSums<Rows, Vectors> sums(tile, first);
    if constexpr (Kind == TileKind::Grouped) {
      sums.multiply_grouped();
    } else {
      if (tile.fetches_results) sums.prefetch_results();
      if (Rows > 1 || tile.b_type == DType::F32) {
        sums.template multiply<DType::F32>(prefetch);
      } else if (tile.b_type == DType::F16) {
        sums.template multiply<DType::F16>(prefetch);
      } else {
        sums.template multiply<DType::BF16>(prefetch);
      }
    }
    sums.store();
  }
  if constexpr (Rows > 1) {
    if (first < tile.rows) run_rows<Kind, Rows - 1, Vectors>(tile, first, prefetch);
  }
}

template <TileKind Kind, int Vectors = kTileVectors>
void run_tile(const Tile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes) return run_tile<Kind, Vectors - 1>(tile);
  }
  if (tile.rows == 1) return run_rows<Kind, 1, Vectors>(tile, 0, tile.prefetch);
  run_rows<Kind, Kind == TileKind::Grouped ? kTileRows / 2 : kTileRows, Vectors>(tile, 0,
                                                                                 tile.prefetch);
}

}  // namespace
}  // namespace strobe::cpu

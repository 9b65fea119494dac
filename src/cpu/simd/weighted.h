#pragma once

#include "cpu/reduction_microkernels.h"
#include "cpu/simd/functions.h"

// Sums and maxima of weighted elements that lie anywhere.
namespace strobe::cpu {
namespace {

// What an index adds to an offset. `signs` becomes negative if it is out of range.
[[gnu::always_inline]] inline uint64_t looked_up(int64_t given, int64_t stride, int64_t extent,
                                                 int64_t& signs) {
  const auto index = static_cast<uint64_t>(given + (given < 0 ? extent : 0));
  signs |= static_cast<int64_t>(index | (extent - 1 - index));
  return index * stride;
}

[[gnu::flatten]] inline bool list_terms(const TermLine& line) {
  const int64_t count = line.points;
  int64_t signs = 0;
  for (int64_t tap = 0; tap < line.taps; ++tap) {
    const auto at = [tap](const TapWalk& walk) { return walk.start + walk.taps[tap]; };
    int64_t* __restrict offsets = line.listed_offsets + tap * line.tap_stride;
    float* __restrict weights = line.listed_weights + tap * line.tap_stride;
    const TermLine::Lookup* const end = line.lookups + line.lookup_count;
    uint64_t first = at(line.source);
    for (const TermLine::Lookup* each = line.lookups; each < end; ++each) {
      if (each->walk.step == 0)
        first += looked_up(each->indices[at(each->walk)], each->stride, each->extent, signs);
    }
    const float* a = line.first.values + at(line.first.walk);
    const float* b = line.second.values + at(line.second.walk);
    const int64_t a_step = line.first.walk.step, b_step = line.second.walk.step;
    const int64_t source_step = line.source.step;
    if (a_step == 1 && b_step == 1 && source_step == 0) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i)
        offsets[i] = static_cast<int64_t>(first), weights[i] = a[i] * b[i];
    } else {
      for (int64_t i = 0; i < count; ++i) {
        offsets[i] = static_cast<int64_t>(first + i * source_step);
        weights[i] = a[i * a_step] * b[i * b_step];
      }
    }
    for (const TermLine::Lookup* each = line.lookups; each < end; ++each) {
      const int64_t* indices = each->indices + at(each->walk);
      const int64_t step = each->walk.step, stride = each->stride, extent = each->extent;
      const auto add = [&](int64_t i, int64_t index) {
        offsets[i] = static_cast<int64_t>(offsets[i] + looked_up(index, stride, extent, signs));
      };
      if (step == 1) {
        for (int64_t i = 0; i < count; ++i) add(i, indices[i]);
      } else if (step != 0) {
        for (int64_t i = 0; i < count; ++i) add(i, indices[i * step]);
      }
    }
  }
  return signs >= 0;
}

// Combines the taps in parts. `add(part, tap)` gives `part` one more.
template <ScalarOp Op, int Vectors>
[[gnu::always_inline]] inline void combine_taps(Floats (&totals)[Vectors], int64_t taps,
                                                const auto& add) {
  const Floats neutral(Op == ScalarOp::Add ? 0 : -kInfinity);
  STROBE_UNROLLED_FOR(v, Vectors) totals[v] = neutral;
  for (int64_t tap = 0; tap < taps;) {
    const int64_t end = taps - tap < kTermsInPart ? taps : tap + kTermsInPart;
    Floats part[Vectors];
    STROBE_UNROLLED_FOR(v, Vectors) part[v] = neutral;
    for (; tap < end; ++tap) add(part, tap);
    STROBE_UNROLLED_FOR(v, Vectors) totals[v] = on_vectors<Op>(totals[v], part[v]);
  }
}

// With channels in the lanes. Takes as many vectors at a time as there are, up to `Vectors`.
template <ScalarOp Op, int Vectors>
void weigh_channels(const WeightedTerms all, int64_t at) {
  constexpr int64_t kWidth = Vectors * kLanes;
  for (; all.channels - at >= (Vectors > 1 ? kWidth : 1); at += kWidth) {
    const int64_t count = Vectors > 1 || all.channels - at > kLanes ? kLanes : all.channels - at;
    for (int64_t point = 0; point < all.points; ++point) {
      Floats totals[Vectors];
      combine_taps<Op>(totals, all.taps, [&](Floats(&part)[Vectors], int64_t tap) {
        const float weight = all.weights[tap * all.tap_stride + point];
        const float* from = all.source + all.offsets[tap * all.tap_stride + point] + at;
        if (weight != 0) {
          STROBE_UNROLLED_FOR(v, Vectors) {
            part[v] = on_vectors<Op>(part[v], load_part(from + v * kLanes, count) * weight);
          }
        } else if constexpr (Op == ScalarOp::Max) {
          STROBE_UNROLLED_FOR(v, Vectors) part[v] = at_least(part[v], 0.0F);
        }
      });
      float* out = all.out + point * all.out_strides.row + at;
      STROBE_UNROLLED_FOR(v, Vectors) store_part(out + v * kLanes, totals[v], count);
    }
  }
  if constexpr (Vectors > 1) weigh_channels<Op, Vectors / 2>(all, at);
}

// Gather instructions are slower than this on AMD's processors, and on Intel's since their patch
// against Downfall.
template <size_t... Lane>
[[gnu::always_inline]] inline Floats picked(const float* from, const int64_t* offsets,
                                            std::index_sequence<Lane...>) {
  return {from[offsets[Lane]]...};
}

// With points in the lanes, for channels that lie far apart.
template <ScalarOp Op>
void weigh_points(const WeightedTerms all) {
  for (int64_t channel = 0; channel < all.channels; ++channel) {
    const float* source = all.source + channel * all.source_channel;
    for (int64_t i = 0; i < all.ahead_count && channel + 1 < all.channels; ++i)
      __builtin_prefetch(source + all.source_channel + all.ahead[i]);
    for (int64_t point = 0; point < all.points; point += kLanes) {
      Floats totals[1];
      combine_taps<Op>(totals, all.taps, [&](Floats(&part)[1], int64_t tap) {
        const int64_t at = tap * all.tap_stride + point;
        const Floats weights = Floats::load_unaligned(all.weights + at);
        const Floats elements =
            picked(source, all.offsets + at, std::make_index_sequence<kLanes>());
        part[0] = on_vectors<Op>(part[0],
                                 xsimd::select(weights == 0.0F, Floats(0.0F), elements * weights));
      });
      store_part(all.out + channel * all.out_strides.column + point, totals[0],
                 all.points - point < kLanes ? all.points - point : kLanes);
    }
  }
}

inline void reduce_weighted(const WeightedTerms& all) {
  using enum ScalarOp;
  if (all.source_channel != 1)
    return all.op == Add ? weigh_points<Add>(all) : weigh_points<Max>(all);
  all.op == Add ? weigh_channels<Add, 4>(all, 0) : weigh_channels<Max, 4>(all, 0);
}

}  // namespace
}  // namespace strobe::cpu

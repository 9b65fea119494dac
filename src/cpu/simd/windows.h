#pragma once

#include "cpu/reduction_microkernels.h"
#include "cpu/simd/functions.h"
#include "cpu/simd/shuffles.h"

// Sums and maxima over sliding windows.
namespace strobe::cpu {
namespace {

// Takes `Planes` at a time of those from `first` to `end`.
template <ScalarOp Op, int Planes>
class WindowSlider {
 public:
  WindowSlider(const Windows& all, int64_t first, int64_t end)
      : w_(all), first_(first), end_(end) {}

  template <bool kHasLines>
  void combine_rows() const {
    const int64_t whole = w_.width / kLanes * kLanes;
    const int64_t rest = w_.width - whole;
    const auto is_inside = Floats::batch_bool_type::from_mask((uint64_t{1} << rest) - 1);
    for_each_row([&](const Row& row) {
      const auto keep = [&](Totals& totals, int64_t at, int64_t count) {
        if constexpr (!kHasLines) return finish(totals, row, at, count);
        STROBE_UNROLLED_FOR(p, Planes) {
          if (count < kLanes) totals[p] = xsimd::select(is_inside, totals[p], Floats(kNeutral));
          totals[p].store_unaligned(row.line + p * w_.line_stride + at);
        }
      };
      Totals totals;
      for (int64_t at = 0; at < whole; at += kLanes) {
        down(totals, row, at, [](const float* from) { return Floats::load_unaligned(from); });
        keep(totals, at, kLanes);
      }
      if (rest == 0) return;
      down(totals, row, whole, [&](const float* from) { return load_part(from, rest); });
      keep(totals, whole, rest);
    });
  }

  // `Stride` is the window's, or 0 for any.
  template <int Stride>
  void slide() const {
    for_each_row([&](const Row& row) {
      for (int64_t at = 0; at < w_.columns; at += kLanes) {
        const int64_t count = w_.columns - at < kLanes ? w_.columns - at : kLanes;
        Totals totals;
        if constexpr (Stride == 0) {
          across_and_pick(totals, row.line + at * w_.window.stride, count);
        } else {
          across(totals, row.line + at * Stride);
        }
        if constexpr (Stride == 2) {
          Totals next;
          across(next, row.line + at * Stride + kLanes);
          STROBE_UNROLLED_FOR(p, Planes) totals[p] = alternate_lanes<0>(totals[p], next[p]);
        }
        finish(totals, row, at, count);
      }
    });
  }

 private:
  using Totals = Floats[Planes];
  static constexpr float kNeutral = Op == ScalarOp::Add ? 0 : -kInfinity;

  // In the first of some planes, whose lines follow each other.
  struct Row {
    const int64_t *first_tap, *end_tap;
    const float* in;
    float *line, *out;
    int64_t divisor;
  };

  [[gnu::always_inline]] void for_each_row(const auto& work) const {
    float* line = w_.lines;
    for (int64_t plane = first_; plane < end_; plane += Planes) {
      for (const WindowRow* row = w_.rows; row < w_.rows + w_.row_count; ++row) {
        work(Row{w_.taps + row->first_tap, w_.taps + row->end_tap, w_.in + plane * w_.in_plane,
                 line, w_.out + plane * w_.out_plane + row->out,
                 plane * w_.divisor_plane + row->divisor});
        line += Planes * w_.line_stride;
      }
    }
  }

  [[gnu::always_inline]] void down(Totals& totals, const Row& row, int64_t at,
                                   const auto& load) const {
    const float* from = row.in + *row.first_tap + at;
    STROBE_UNROLLED_FOR(p, Planes) totals[p] = load(from + p * w_.in_plane);
    for (const int64_t* tap = row.first_tap + 1; tap < row.end_tap; ++tap) {
      from = row.in + *tap + at;
      STROBE_UNROLLED_FOR(p, Planes) {
        totals[p] = on_vectors<Op>(totals[p], load(from + p * w_.in_plane));
      }
    }
  }

  // The windows that start at each of a vector's columns.
  [[gnu::always_inline]] void across(Totals& totals, const float* line) const {
    const float* from = line - w_.padding;
    STROBE_UNROLLED_FOR(p, Planes) totals[p] = Floats::load_unaligned(from + p * w_.line_stride);
    for (int64_t tap = 1; tap < w_.window.taps; ++tap) {
      from += w_.window.dilation;
      STROBE_UNROLLED_FOR(p, Planes) {
        totals[p] = on_vectors<Op>(totals[p], Floats::load_unaligned(from + p * w_.line_stride));
      }
    }
  }

  void across_and_pick(Totals& totals, const float* line, int64_t count) const {
    const int64_t stride = w_.window.stride;
    float all[Planes][kLanes * kMaxWindowStride];
    for (int64_t column = 0; column <= (count - 1) * stride; column += kLanes) {
      across(totals, line + column);
      STROBE_UNROLLED_FOR(p, Planes) totals[p].store_unaligned(all[p] + column);
    }
    float picked[Planes][kLanes]{};
    for (int64_t i = 0; i < count; ++i) {
      STROBE_UNROLLED_FOR(p, Planes) picked[p][i] = all[p][i * stride];
    }
    STROBE_UNROLLED_FOR(p, Planes) totals[p] = Floats::load_unaligned(picked[p]);
  }

  [[gnu::always_inline]] void finish(Totals& totals, const Row& row, int64_t at,
                                     int64_t count) const {
    if (w_.divisor != nullptr) {
      STROBE_UNROLLED_FOR(p, Planes) {
        const float* divisor = w_.divisor + p * w_.divisor_plane + row.divisor;
        totals[p] /= w_.divisor_varies ? load_part(divisor + at, count) : Floats(*divisor);
      }
    }
    STROBE_UNROLLED_FOR(p, Planes) {
      store_part(row.out + p * w_.out_plane + at, totals[p], count);
    }
  }

  const Windows w_;  // A copy, which no store can be taken to change.
  int64_t first_, end_;
};

// All the lines are written before any is read, as a load that straddles two recent stores stalls.
template <ScalarOp Op>
[[gnu::flatten]] void reduce_windows_by(const Windows& windows) {
  const auto run = [&](const auto& slider) {
    if (windows.lines == nullptr) return slider.template combine_rows<false>();
    slider.template combine_rows<true>();
    if (windows.window.stride == 1) return slider.template slide<1>();
    if (windows.window.stride == 2) return slider.template slide<2>();
    slider.template slide<0>();
  };
  const int64_t together = windows.planes / kPlanesTogether * kPlanesTogether;
  if (together > 0) run(WindowSlider<Op, kPlanesTogether>(windows, 0, together));
  if (together < windows.planes) run(WindowSlider<Op, 1>(windows, together, windows.planes));
}

inline void reduce_windows(const Windows& windows) {
  if (windows.op == ScalarOp::Add) return reduce_windows_by<ScalarOp::Add>(windows);
  reduce_windows_by<ScalarOp::Max>(windows);
}

// Takes `Vectors` vectors of planes, each plane in a lane.
template <ScalarOp Op, int Vectors>
void reduce_in_lanes(const SmallPlanes& all, const float* in, float* out) {
  constexpr int64_t kWidth = Vectors * kLanes;
  alignas(Floats) float elements[(kMaxSmallPlane + kLanes) * kWidth];
  for (int v = 0; v < Vectors; ++v) {
    const float* from = in + v * kLanes * all.in_plane;
    float* to = elements + v * kLanes;
    int64_t at = 0;
    for (; at + kLanes <= all.in_size; at += kLanes)
      copy_transposed(from + at, all.in_plane, to + at * kWidth, kWidth);
    if (at < all.in_size)
      copy_part_transposed<true>(from + at, all.in_plane, to + at * kWidth, kWidth,
                                 all.in_size - at);
  }
  alignas(Floats) float results[kLanes * kWidth];
  for (int64_t first = 0; first < all.out_size; first += kLanes) {
    const int64_t count = all.out_size - first < kLanes ? all.out_size - first : kLanes;
    for (int64_t i = 0; i < count; ++i) {
      const WindowRow point = all.points[first + i];
      const auto element = [&](int64_t tap, int v) {
        return Floats::load_aligned(elements + all.taps[tap] * kWidth + v * kLanes);
      };
      Floats totals[Vectors];
      STROBE_UNROLLED_FOR(v, Vectors) totals[v] = element(point.first_tap, v);
      for (int64_t tap = point.first_tap + 1; tap < point.end_tap; ++tap) {
        STROBE_UNROLLED_FOR(v, Vectors) totals[v] = on_vectors<Op>(totals[v], element(tap, v));
      }
      STROBE_UNROLLED_FOR(v, Vectors) {
        if (all.divisor != nullptr) totals[v] /= all.divisor[point.divisor];
        totals[v].store_aligned(results + i * kWidth + v * kLanes);
      }
    }
    if (all.out_plane == 1) return void(std::memcpy(out, results, kWidth * sizeof(float)));
    for (int v = 0; v < Vectors; ++v) {
      copy_part_transposed<false>(results + v * kLanes, kWidth,
                                  out + v * kLanes * all.out_plane + first, all.out_plane, count);
    }
  }
}

template <ScalarOp Op>
void reduce_small_planes_by(const SmallPlanes& all) {
  const auto from = [&](int64_t plane) { return all.in + plane * all.in_plane; };
  const auto to = [&](int64_t plane) { return all.out + plane * all.out_plane; };
  int64_t plane = 0;
  for (; plane + 2 * kLanes <= all.planes; plane += 2 * kLanes)
    reduce_in_lanes<Op, 2>(all, from(plane), to(plane));
  for (; plane < all.planes; plane += kLanes) {
    // The last vector may overlap the one before it.
    const int64_t first = plane + kLanes <= all.planes ? plane : all.planes - kLanes;
    reduce_in_lanes<Op, 1>(all, from(first), to(first));
  }
}

inline void reduce_small_planes(const SmallPlanes& all) {
  if (all.op == ScalarOp::Add) return reduce_small_planes_by<ScalarOp::Add>(all);
  reduce_small_planes_by<ScalarOp::Max>(all);
}

}  // namespace
}  // namespace strobe::cpu

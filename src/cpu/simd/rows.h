#pragma once

#include "cpu/simd/vector.h"

// Matmuls of a vector by a matrix that is read once and so not worth packing.
namespace strobe::cpu {
namespace {

template <int Rows>
void dot_some_rows(const float* rows, int64_t stride, int64_t size, const float* vector,
                   float* out) {
  Floats sums[Rows];
  STROBE_UNROLLED_FOR(r, Rows) sums[r] = 0.0F;
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) {
    const Floats part = Floats::load_unaligned(vector + at);
    STROBE_UNROLLED_FOR(r, Rows) {
      sums[r] = xsimd::fma(Floats::load_unaligned(rows + r * stride + at), part, sums[r]);
    }
  }
  STROBE_UNROLLED_FOR(r, Rows) {
    if (at < size) {
      sums[r] += load_part(rows + r * stride + at, size - at) * load_part(vector + at, size - at);
    }
    out[r] = xsimd::reduce_add(sums[r]);
  }
}

inline void dot_rows(const float* rows, int64_t stride, int64_t count, int64_t size,
                     const float* vector, float* out) {
  int64_t row = 0;
  for (; row + 4 <= count; row += 4)
    dot_some_rows<4>(rows + row * stride, stride, size, vector, out + row);
  for (; row < count; ++row) dot_some_rows<1>(rows + row * stride, stride, size, vector, out + row);
}

// Takes as many vectors of columns at a time as there are, up to `Vectors`.
template <int Vectors>
void add_columns(const float* rows, int64_t stride, int64_t count, int64_t size,
                 const float* weights, float* sums, int64_t at) {
  for (; at + Vectors * kLanes <= size; at += Vectors * kLanes) {
    Floats totals[Vectors];
    STROBE_UNROLLED_FOR(v, Vectors) totals[v] = Floats::load_unaligned(sums + at + v * kLanes);
    for (int64_t row = 0; row < count; ++row) {
      STROBE_UNROLLED_FOR(v, Vectors) {
        const Floats part = Floats::load_unaligned(rows + row * stride + at + v * kLanes);
        totals[v] = xsimd::fma(part, Floats(weights[row]), totals[v]);
      }
    }
    STROBE_UNROLLED_FOR(v, Vectors) totals[v].store_unaligned(sums + at + v * kLanes);
  }
  if constexpr (Vectors > 1) {
    add_columns<Vectors / 2>(rows, stride, count, size, weights, sums, at);
  } else if (at < size) {
    Floats total = load_part(sums + at, size - at);
    for (int64_t row = 0; row < count; ++row) {
      total =
          xsimd::fma(load_part(rows + row * stride + at, size - at), Floats(weights[row]), total);
    }
    store_part(sums + at, total, size - at);
  }
}

inline void add_rows(const float* rows, int64_t stride, int64_t count, int64_t size,
                     const float* weights, float* sums) {
  add_columns<8>(rows, stride, count, size, weights, sums, 0);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/vector.h"

// Moving floats between the lanes of vectors.
namespace strobe::cpu {
namespace {

template <uint32_t First>
struct EveryOtherLane {
  static constexpr uint32_t get(size_t lane, size_t) { return First + 2 * lane; }
};

// Every other lane of `a` and then of `b`.
template <uint32_t First>
Floats alternate_lanes(Floats a, Floats b) {
  return xsimd::shuffle(
      a, b, xsimd::make_batch_constant<uint32_t, EveryOtherLane<First>, Floats::arch_type>());
}

[[gnu::always_inline]] inline void transpose_square(Floats (&rows)[kLanes]) {
#ifdef __AVX512F__
  // xsimd's goes through memory.
  STROBE_UNROLLED_FOR(round, 4) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = alternate_lanes<0>(rows[2 * i], rows[2 * i + 1]);
      next[i + kLanes / 2] = alternate_lanes<1>(rows[2 * i], rows[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#else
  xsimd::transpose(rows, rows + kLanes);
#endif
}

// A whole square. `from` and `to` have a row at each of their strides.
[[gnu::noinline]] inline void copy_transposed(const float* from, int64_t from_stride, float* to,
                                              int64_t to_stride) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) square[i] = Floats::load_unaligned(from + i * from_stride);
  transpose_square(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) square[i].store_unaligned(to + i * to_stride);
}

// Of only `count` columns of `from`, or into only `count` columns of `to`. The other is a square.
template <bool kLoadsPart>
[[gnu::noinline]] void copy_part_transposed(const float* from, int64_t from_stride, float* to,
                                            int64_t to_stride, int64_t count) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i)
    square[i] = load_part(from + i * from_stride, kLoadsPart ? count : kLanes);
  transpose_square(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i)
    store_part(to + i * to_stride, square[i], kLoadsPart ? kLanes : count);
}

}  // namespace
}  // namespace strobe::cpu

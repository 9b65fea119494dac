#pragma once

#include "cpu/simd/storage.h"

// Packs rows of bytes or halves into the words that dot products take.
namespace strobe::cpu {
namespace {

template <int Bytes>
void interleave_rows(const std::byte* rows, int64_t stride, int64_t count, int64_t columns,
                     std::byte* words) {
  for (int64_t at = 0; at < columns; at += kLanes) {
    const int64_t lanes = columns - at < kLanes ? columns - at : kLanes;
    Words word(0);
    STROBE_UNROLLED_FOR(r, kWordBytes / Bytes) {
      if (r < count)
        word |= load_unsigned<Bytes>(rows + (r * stride + at) * Bytes, lanes) << (8 * Bytes * r);
    }
    as_floats(word).store_aligned(reinterpret_cast<float*>(words) + at);
  }
}

inline void interleave_words(const std::byte* rows, int64_t element_bytes, int64_t stride,
                             int64_t count, int64_t columns, std::byte* words) {
  (element_bytes == 1 ? interleave_rows<1> : interleave_rows<2>)(rows, stride, count, columns,
                                                                 words);
}

}  // namespace
}  // namespace strobe::cpu

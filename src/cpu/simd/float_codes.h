#pragma once

#include "cpu/simd/storage.h"

// Panels of weights whose codes are floats of 4 or 8 bits. A lane holds one column's word of them.
namespace strobe::cpu {
namespace {

struct Float4Codes {
  static constexpr int kFields = 8;
  const float* levels;

  Floats operator()(Words word, int field) const {
    const Words codes = word >> (4 * field);
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps(codes, _mm512_loadu_ps(levels));
#elif defined(__AVX2__)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), codes),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + 8), codes),
                            as_floats(codes << 28));
#else
    return Floats::gather(levels, codes & 0xF);
#endif
  }
};

// Both go through float16, which has room for their subnormal numbers.
struct E5M2Codes {
  static constexpr int kFields = 4;
  Floats operator()(Words word, int field) const {
    return from_half((field == 0 ? word << 8 : word >> (8 * field - 8)) & 0xFF00);
  }
};

struct E4M3Codes {
  static constexpr int kFields = 4;
  Floats operator()(Words word, int field) const {
    const Words bits = ((word << (24 - 8 * field)) >> 17) & 0xBF80;
    // Only the greatest code, which is NaN, carries into the exponent's highest bit.
    return from_half(bits | ((bits + 0x80) & 0x4000)) * 256.0F;
  }
};

template <typename Visit>
void with_float_codes(const QuantizedPanel& panel, const Visit& visit) {
  if (panel.type == DType::F8E4M3) return visit(E4M3Codes{});
  panel.type == DType::F8E5M2 ? visit(E5M2Codes{}) : visit(Float4Codes{panel.levels});
}

template <int Vectors, typename Codes>
[[gnu::flatten, gnu::noinline]] void multiply_float_codes(const QuantizedPanel& panel, Codes decode,
                                                          const float* x, float* out) {
  constexpr int64_t kWidth = Vectors * kLanes;
  constexpr int64_t kAhead = 512;
  Floats totals[Vectors];
  STROBE_UNROLLED_FOR(v, Vectors) totals[v] = 0.0F;
  const float* codes = panel.codes;
  const int first = panel.first_field;
  for (int64_t block = 0; block < panel.blocks; ++block) {
    Floats sums[2][Vectors];
    STROBE_UNROLLED_FOR(v, Vectors) sums[0][v] = sums[1][v] = 0.0F;
    for (int64_t word = 0; word < panel.block_words; ++word, codes += kWidth, x += Codes::kFields) {
      Words words[Vectors];
      STROBE_UNROLLED_FOR(v, Vectors) {
        if (v * kLanes % 16 == 0) __builtin_prefetch(codes + v * kLanes + kAhead);
        words[v] = load_words(codes + v * kLanes);
      }
      STROBE_UNROLLED_FOR(field, Codes::kFields) {
        const Floats factor(x[(field & ~1) + ((field & 1) ^ first)]);
        STROBE_UNROLLED_FOR(v, Vectors) {
          sums[field & 1][v] = xsimd::fma(decode(words[v], field), factor, sums[field & 1][v]);
        }
      }
    }
    STROBE_UNROLLED_FOR(v, Vectors) {
      const Floats scales =
          load_scales(panel.scales, panel.scale_type, block * kWidth + v * kLanes);
      totals[v] = xsimd::fma(sums[0][v] + sums[1][v], scales, totals[v]);
    }
  }
  STROBE_UNROLLED_FOR(v, Vectors) {
    store_part(out + v * kLanes, totals[v], v + 1 < Vectors ? kLanes : panel.columns - v * kLanes);
  }
}

template <typename Codes>
void dequantize_float_codes(const QuantizedPanel& panel, Codes decode, float* to) {
  const int64_t width = (panel.columns + kLanes - 1) / kLanes * kLanes;
  const int first = panel.first_field;
  for (int64_t block = 0; block < panel.blocks; ++block) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const Floats scales = load_scales(panel.scales, panel.scale_type, block * width + column);
      const int64_t end = (block + 1) * panel.block_words;
      for (int64_t word = block * panel.block_words; word < end; ++word) {
        const Words codes = load_words(panel.codes + word * width + column);
        STROBE_UNROLLED_FOR(field, Codes::kFields) {
          (decode(codes, field) * scales)
              .store_aligned(to + (word * Codes::kFields + (field ^ first)) * width + column);
        }
      }
    }
  }
}

}  // namespace
}  // namespace strobe::cpu

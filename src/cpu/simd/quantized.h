#pragma once

#include "cpu/simd/float_codes.h"

// Panels of block-quantised weights. A lane holds one column's word of codes.
namespace strobe::cpu {
namespace {

inline Floats zeros_at(const QuantizedPanel& panel, int64_t at) {
  return panel.zeros != nullptr ? Floats::load_aligned(panel.zeros + at)
                                : Floats(static_cast<float>(1 << (panel.bits - 1)));
}

// A code is masked where it lies in its half of the word, and not shifted down: `x` has been
// scaled to make up for that. The zero point is taken off once for the block.
template <int Bits, int Vectors>
[[gnu::flatten, gnu::noinline]] void multiply_sized(const QuantizedPanel& panel, const float* x,
                                                    const float* block_sums, float* out) {
  constexpr int kFields = 16 / Bits;
  constexpr int64_t kWidth = Vectors * kLanes;
  // Weights come from main memory, and the hardware's own prefetch stops at each page.
  constexpr int64_t kAhead = 512;
  Floats totals[Vectors];
  STROBE_UNROLLED_FOR(v, Vectors) totals[v] = 0.0F;
  const float* codes = panel.codes;
  for (int64_t block = 0; block < panel.blocks; ++block) {
    Floats low[Vectors];
    Floats high[Vectors];
    STROBE_UNROLLED_FOR(v, Vectors) {
      low[v] = zeros_at(panel, block * kWidth + v * kLanes) * -block_sums[block];
      high[v] = 0.0F;
    }
    for (int64_t word = 0; word < panel.block_words;
         ++word, codes += kWidth, x += int64_t{2} * kFields) {
      Words lower[Vectors];
      Words upper[Vectors];
      STROBE_UNROLLED_FOR(v, Vectors) {
        if (v * kLanes % 16 == 0) __builtin_prefetch(codes + v * kLanes + kAhead);
        lower[v] = load_words(codes + v * kLanes);
        upper[v] = lower[v] >> 16;
      }
      STROBE_UNROLLED_FOR(field, kFields) {
        const Words mask(((1 << Bits) - 1) << (field * Bits));
        STROBE_UNROLLED_FOR(v, Vectors) {
          low[v] = xsimd::fma(xsimd::to_float(lower[v] & mask), Floats(x[field]), low[v]);
          high[v] =
              xsimd::fma(xsimd::to_float(upper[v] & mask), Floats(x[kFields + field]), high[v]);
        }
      }
    }
    STROBE_UNROLLED_FOR(v, Vectors) {
      const Floats scales =
          load_scales(panel.scales, panel.scale_type, block * kWidth + v * kLanes, kAhead / 2);
      totals[v] = xsimd::fma(low[v] + high[v], scales, totals[v]);
    }
  }
  STROBE_UNROLLED_FOR(v, Vectors) {
    const int64_t count = v + 1 < Vectors ? kLanes : panel.columns - v * kLanes;
    store_part(out + v * kLanes, totals[v], count);
  }
}

template <int Vectors = kTileVectors>
void multiply_quantized(const QuantizedPanel& panel, const float* x, const float* block_sums,
                        float* out) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes)
      return multiply_quantized<Vectors - 1>(panel, x, block_sums, out);
  }
  if (is_float(panel.type)) {
    return with_float_codes(
        panel, [&](auto codes) { multiply_float_codes<Vectors>(panel, codes, x, out); });
  }
  auto* multiply = panel.bits == 4   ? multiply_sized<4, Vectors>
                   : panel.bits == 8 ? multiply_sized<8, Vectors>
                                     : multiply_sized<2, Vectors>;
  multiply(panel, x, block_sums, out);
}

template <int Bits>
void dequantize_sized(const QuantizedPanel& panel, float* to) {
  constexpr int kFields = 32 / Bits;
  const int64_t width = (panel.columns + kLanes - 1) / kLanes * kLanes;
  const Words mask((1 << Bits) - 1);
  for (int64_t block = 0; block < panel.blocks; ++block) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const Floats zeros = zeros_at(panel, block * width + column);
      const Floats scales = load_scales(panel.scales, panel.scale_type, block * width + column);
      const int64_t end = (block + 1) * panel.block_words;
      for (int64_t word = block * panel.block_words; word < end; ++word) {
        const Words codes = load_words(panel.codes + word * width + column);
        STROBE_UNROLLED_FOR(field, kFields) {
          const Floats code = xsimd::to_float((codes >> (field * Bits)) & mask);
          ((code - zeros) * scales).store_aligned(to + (word * kFields + field) * width + column);
        }
      }
    }
  }
}

inline void dequantize(const QuantizedPanel& panel, float* to) {
  if (is_float(panel.type))
    return with_float_codes(panel, [&](auto codes) { dequantize_float_codes(panel, codes, to); });
  if (panel.bits == 4) return dequantize_sized<4>(panel, to);
  panel.bits == 8 ? dequantize_sized<8>(panel, to) : dequantize_sized<2>(panel, to);
}

inline void round_to_bytes(const float* row, int64_t blocks, ByteBlock* to, int64_t stride) {
  constexpr int kVectors = ByteBlock::kSize / kLanes;
  constexpr int kMiddleCode = 8;
  for (; blocks > 0; --blocks, row += ByteBlock::kSize, to += stride) {
    // As integers, magnitudes keep their order and a NaN is the greatest.
    Words peaks(0);
    STROBE_UNROLLED_FOR(v, kVectors) {
      peaks = xsimd::max(peaks, as_words(xsimd::abs(Floats::load_unaligned(row + v * kLanes))));
    }
    const auto peak = __builtin_bit_cast(float, xsimd::reduce_max(peaks));
    const float inverse = peak > 0x1p-120F ? 127 / peak : 0;
    uint64_t eights[ByteBlock::kSize / 8];
    Words total(0);
    STROBE_UNROLLED_FOR(v, kVectors) {
      const Words codes =
          xsimd::nearbyint_as_int(Floats::load_unaligned(row + v * kLanes) * inverse);
      store_low<1>(reinterpret_cast<std::byte*>(eights) + v * kLanes, codes, kLanes);
      total += codes;
    }
    for (uint64_t& eight : eights) {
      const auto swap = [&](int shift, uint64_t mask) {
        const uint64_t changed = (eight ^ eight >> shift) & mask;
        eight ^= changed | changed << shift;
      };
      swap(8, 0x0000'FF00'0000'FF00);
      swap(16, 0x0000'0000'FFFF'0000);
    }
    std::memcpy(to->words, eights, sizeof(eights));
    to->scale = peak / 127;
    to->offset = xsimd::reduce_add(total * -kMiddleCode);
  }
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/dot.h"
#include "cpu/simd/storage.h"

// Rows that are rounded to bytes, times a panel of 4-bit weights.
namespace strobe::cpu {
namespace {

// The sums of one block are integers in registers, and their totals are floats in `out`.
template <int Rows, int Vectors>
[[gnu::flatten, gnu::noinline]] void multiply_nibble_rows(const QuantizedPanel& panel,
                                                          const ByteBlock* blocks, int64_t stride,
                                                          float* out, int64_t out_stride) {
  constexpr int64_t kWidth = Vectors * kLanes;
  constexpr int kWords = ByteBlock::kSize / 8;
  constexpr int64_t kAhead = 1024;
  STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) {
    Floats(0.0F).store_aligned(out + r * out_stride + v * kLanes);
  }
  const float* codes = panel.codes;
  const std::byte* const scales = panel.scales;
  const DType scale_type = panel.scale_type;
  const float* const zeros = panel.zeros;
  const int64_t parts = panel.block_words / kWords;
  const int64_t end = panel.blocks * kWidth;
  for (int64_t at = 0; at < end; at += kWidth) {
    for (int64_t part = 0; part < parts; ++part, blocks += stride) {
      Words sums[Rows][Vectors];
      STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) sums[r][v] = blocks[r].offset;
      _Pragma("GCC unroll 1") for (int word = 0; word < kWords; ++word, codes += kWidth) {
        STROBE_UNROLLED_FOR(half, 2) {
          NibbleDot::Operand weights[Vectors];
          STROBE_UNROLLED_FOR(v, Vectors) {
            if (half == 0 && v * kLanes % 16 == 0) __builtin_prefetch(codes + v * kLanes + kAhead);
            weights[v] =
                NibbleDot::left((load_words(codes + v * kLanes) >> (4 * half)) & 0x0F0F'0F0F);
          }
          STROBE_UNROLLED_FOR(r, Rows) {
            const auto x = NibbleDot::right(blocks[r].words[2 * word + half]);
            STROBE_UNROLLED_FOR(v, Vectors) sums[r][v] = NibbleDot::add(sums[r][v], weights[v], x);
          }
          __asm__("" : "+r"(codes));  // Loading the codes again spares their registers.
        }
      }
      STROBE_UNROLLED_FOR(v, Vectors) {
        const Floats scale = load_scales(scales, scale_type, at + v * kLanes, kAhead / 2);
        STROBE_UNROLLED_FOR(r, Rows) {
          float* const total = out + r * out_stride + v * kLanes;
          xsimd::fma(xsimd::to_float(sums[r][v]), scale * blocks[r].scale,
                     Floats::load_aligned(total))
              .store_aligned(total);
        }
      }
      // The offset has taken off the middle code, and not these zero points.
      for (int r = 0; zeros != nullptr && r < Rows; ++r) {
        const Floats offset(static_cast<float>(blocks[r].offset) * blocks[r].scale);
        STROBE_UNROLLED_FOR(v, Vectors) {
          float* const total = out + r * out_stride + v * kLanes;
          const Floats excess = Floats::load_aligned(zeros + at + v * kLanes) * 0.125F - 1.0F;
          xsimd::fma(excess * load_scales(scales, scale_type, at + v * kLanes), offset,
                     Floats::load_aligned(total))
              .store_aligned(total);
        }
      }
    }
  }
}

template <int Rows, int Vectors>
void multiply_nibble_tiles(const QuantizedPanel& panel, const ByteBlock* blocks, int64_t first,
                           int64_t rows, float* out, int64_t out_stride) {
  for (; first + Rows <= rows; first += Rows) {
    multiply_nibble_rows<Rows, Vectors>(panel, blocks + first, rows, out + first * out_stride,
                                        out_stride);
  }
  if constexpr (Rows > 1)
    multiply_nibble_tiles<Rows - 1, Vectors>(panel, blocks, first, rows, out, out_stride);
}

template <int Vectors = kTileVectors>
void multiply_nibbles(const QuantizedPanel& panel, const ByteBlock* blocks, int64_t rows,
                      float* out, int64_t out_stride) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes)
      return multiply_nibbles<Vectors - 1>(panel, blocks, rows, out, out_stride);
  }
  constexpr int kRows = ByteDot::kRows == kTileRows ? kTileRows : kTileRows / 2;
  multiply_nibble_tiles<kRows, Vectors>(panel, blocks, 0, rows, out, out_stride);
}

}  // namespace
}  // namespace strobe::cpu

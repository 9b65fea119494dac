#pragma once

#include "cpu/simd/vector.h"

// Dot products within the lanes of a vector. Those that are one instruction are written in
// assembly: from their intrinsics GCC 12 makes two copies of each sum, and compilers spell their
// flags apart.
namespace strobe::cpu {
namespace {

#if defined(__AVX512F__)
#define STROBE_DOT(name) name " %2, %1, %0"
#define STROBE_VECTOR "v"
#elif defined(__aarch64__)
#define STROBE_DOT(name) ".arch_extension dotprod\n" name " %0.4s, %1.16b, %2.16b"
#define STROBE_VECTOR "w"
#else
#define STROBE_DOT(name) "%{vex%} " name " %2, %1, %0"
#define STROBE_VECTOR "x"
#endif

#define STROBE_ADD_DOT(name, sum, a, b)   \
  __asm__(STROBE_DOT(name)                \
          : "+" STROBE_VECTOR((sum).data) \
          : STROBE_VECTOR((a).data), STROBE_VECTOR((b).data))

// Of the two signed 16-bit halves of each lane.
[[gnu::always_inline]] inline Words add_pairs(Words sum, Words a, Words b) {
#if defined(__aarch64__)
  const int16x8_t x = vreinterpretq_s16_s32(a);
  const int16x8_t y = vreinterpretq_s16_s32(b);
  return sum + Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#elif defined(STROBE_HAS_BYTE_DOT)
  STROBE_ADD_DOT("vpdpwssd", sum, a, b);
  return sum;
#else
#if defined(__AVX512F__)
  sum += _mm512_madd_epi16(a, b);
#elif defined(__AVX2__)
  sum += _mm256_madd_epi16(a, b);
#else
  sum += _mm_madd_epi16(a, b);
#endif
  __asm__("" : "+" STROBE_VECTOR(sum.data));  // Or GCC regroups the sums, and spills them.
  return sum;
#endif
}

// Each kind has the operands as it wants them, made once from a word for all their products.
#ifdef STROBE_HAS_BYTE_DOT

struct ByteDot {
  static constexpr int kRows = kTileRows;
  using Operand = Words;
  static Words left(Words word) { return word; }
  static Words right(Words word) { return word; }

#ifdef __aarch64__
  static constexpr DType kLeft = DType::I8;
  static Words add(Words sum, Words a, Words b) {
    STROBE_ADD_DOT("sdot", sum, a, b);
    return sum;
  }
#else
  static constexpr DType kLeft = DType::U8;
  static Words add(Words sum, Words a, Words b) {
    STROBE_ADD_DOT("vpdpbusd", sum, a, b);
    return sum;
  }
#endif
};

// For a left side under 16.
using NibbleDot = ByteDot;

#else

// x86's instruction for pairs of bytes saturates, so they are widened first.
struct ByteDot {
  static constexpr int kRows = 4;
  static constexpr DType kLeft = DType::U8;
  struct Operand {
    Words even, odd;
  };

  template <typename Pair>
  static Operand split(Words word) {
    const Vector<Pair> pairs = xsimd::bitwise_cast<Pair>(word);
    return {xsimd::bitwise_cast<int32_t>((pairs << 8) >> 8),
            xsimd::bitwise_cast<int32_t>(pairs >> 8)};
  }
  static Operand left(Words word) { return split<uint16_t>(word); }
  static Operand right(Words word) { return split<int16_t>(word); }
  static Words add(Words sum, Operand a, Operand b) {
    return add_pairs(add_pairs(sum, a.even, b.even), a.odd, b.odd);
  }
};

#ifdef __AVX2__
struct NibbleDot {
  using Operand = Words;
  static Words left(Words word) { return word; }
  static Words right(Words word) { return word; }
  static Words add(Words sum, Words a, Words b) {
#ifdef __AVX512F__
    return add_pairs(sum, _mm512_maddubs_epi16(a, b), 0x0001'0001);
#else
    return add_pairs(sum, _mm256_maddubs_epi16(a, b), 0x0001'0001);
#endif
  }
};
#else
using NibbleDot = ByteDot;
#endif

#endif

#ifdef STROBE_HAS_BFLOAT16_DOT
// Its sums are the bits of floats.
struct BFloat16Dot {
  static constexpr int kRows = kTileRows;
  using Operand = Words;
  static Words left(Words word) { return word; }
  static Words right(Words word) { return word; }
  static Words add(Words sum, Words a, Words b) {
    STROBE_ADD_DOT("vdpbf16ps", sum, a, b);
    return sum;
  }
};
#endif

}  // namespace
}  // namespace strobe::cpu

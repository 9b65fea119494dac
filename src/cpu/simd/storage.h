#pragma once

#include "cpu/simd/vector.h"

// Loads and stores of the first `count` lanes, for the types that have fewer bits in memory than a
// lane has. They touch nothing beyond those elements.
namespace strobe::cpu {
namespace {

#ifdef __AVX512F__

template <int Bytes>
[[gnu::always_inline]] inline Words load_unsigned(const std::byte* from, int64_t count) {
  const __mmask16 mask = (1U << count) - 1;
  if constexpr (Bytes == 1) return _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(mask, from));
  return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from));
}

template <int Bytes>
[[gnu::always_inline]] inline void store_low(std::byte* to, Words values, int64_t count) {
  const __mmask16 mask = (1U << count) - 1;
  if constexpr (Bytes == 1) return _mm_mask_storeu_epi8(to, mask, _mm512_cvtepi32_epi8(values));
  _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16(values));
}

#else

// The elements of a vector, side by side in 16 bytes.
#ifdef __aarch64__
using Packed = uint8x16_t;
#else
using Packed = __m128i;
#endif

// A call here would make its caller keep no vector in a register.
[[gnu::always_inline]] inline void copy_few(std::byte* to, const std::byte* from, int64_t bytes) {
  STROBE_UNROLLED_FOR(bit, 4) {
    if ((bytes >> bit & 1) == 0) continue;
    std::memcpy(to, from, 1 << bit);
    to += 1 << bit, from += 1 << bit;
  }
}

template <int Bytes>
[[gnu::always_inline]] inline Words load_unsigned(const std::byte* from, int64_t count) {
  Packed packed{};
  if (count == kLanes) {
    std::memcpy(&packed, from, kLanes * Bytes);
  } else {
    Packed part{};
    copy_few(reinterpret_cast<std::byte*>(&part), from, count * Bytes);
    packed = part;
  }
#if defined(__AVX2__)
  return Bytes == 1 ? _mm256_cvtepu8_epi32(packed) : _mm256_cvtepu16_epi32(packed);
#elif defined(__aarch64__)
  const uint16x8_t halves =
      Bytes == 1 ? vmovl_u8(vget_low_u8(packed)) : vreinterpretq_u16_u8(packed);
  return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(halves)));
#else
  const __m128i zero = _mm_setzero_si128();
  return _mm_unpacklo_epi16(Bytes == 1 ? _mm_unpacklo_epi8(packed, zero) : packed, zero);
#endif
}

template <int Bytes>
[[gnu::always_inline]] inline void store_low(std::byte* to, Words values, int64_t count) {
#ifdef __aarch64__
  const int16x8_t halves = vcombine_s16(vmovn_s32(values), vdup_n_s16(0));
  const Packed packed = Bytes == 1
                            ? vreinterpretq_u8_s8(vcombine_s8(vmovn_s16(halves), vdup_n_s8(0)))
                            : vreinterpretq_u8_s16(halves);
#else
  // x86 packs with saturation, so each lane is first put in range.
  values = Bytes == 1 ? values & 0xFF : (values << 16) >> 16;
#ifdef __AVX2__
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
#else
  const __m128i halves = _mm_packs_epi32(values, values);
#endif
  const Packed packed = Bytes == 1 ? _mm_packus_epi16(halves, halves) : halves;
#endif
  if (count == kLanes) {
    std::memcpy(to, &packed, kLanes * Bytes);
  } else {
    const Packed part = packed;
    copy_few(to, reinterpret_cast<const std::byte*>(&part), count * Bytes);
  }
}

#endif

[[gnu::always_inline]] inline Words load_signed_bytes(const std::byte* from, int64_t count) {
#ifdef __AVX512F__
  return _mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8((1U << count) - 1, from));
#else
  return (load_unsigned<1>(from, count) << 24) >> 24;
#endif
}

// Between floats and the bits of float16, each in a lane.
#if defined(__AVX512F__)
inline Floats from_half(Words bits) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(bits)); }
inline Words to_half(Floats x) {
  return _mm512_cvtepu16_epi32(_mm512_maskz_cvtps_ph(0xFFFF, x, 0));
}
#elif defined(__AVX2__)
inline Floats from_half(Words bits) {
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
}
inline Words to_half(Floats x) { return _mm256_cvtepu16_epi32(_mm256_cvtps_ph(x, 0)); }
#elif defined(__aarch64__)
inline Floats from_half(Words bits) { return vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(bits))); }
inline Words to_half(Floats x) {
  return vreinterpretq_s32_u32(vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(x))));
}
#else
[[gnu::noinline]] inline Floats from_half(Words bits) {
  const auto at = [&](int i) { return Half{static_cast<uint16_t>(bits.get(i))}.to_float(); };
  return {at(0), at(1), at(2), at(3)};
}
[[gnu::noinline]] inline Words to_half(Floats x) {
  const auto at = [&](int i) -> int32_t { return Half::from(x.get(i)).bits; };
  return {at(0), at(1), at(2), at(3)};
}
#endif

[[gnu::always_inline]] inline Words to_bfloat16(Floats x) {
  const Words bits = as_words(x);
  const Floats rounded = as_floats(bits + 0x7FFF + ((bits >> 16) & 1));
  return as_words(xsimd::select(xsimd::isnan(x), as_floats(bits | 0x40'0000), rounded)) >> 16;
}

#ifdef __AVX512F__
// Only for a processor with bfloat16. Its instruction takes subnormal numbers for zero as the dot
// product does.
[[gnu::always_inline]] inline void store_bfloat16(std::byte* to, Floats x, int64_t count) {
  __m256i halves;
  __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x.data));
  _mm256_mask_storeu_epi16(to, (1U << count) - 1, halves);
}
#endif

// Truncates. What is out of range gives what x86 gives.
[[gnu::always_inline]] inline Words to_words(Floats x) {
#ifdef __aarch64__
  x = xsimd::select(xsimd::abs(x) < 0x1p31F, x, Floats(-0x1p31F));
#endif
  return xsimd::to_int(x);
}

constexpr int64_t bytes_of(DType type) {
  if (type == DType::F32) return 4;
  return type == DType::U8 || type == DType::I8 ? 1 : 2;
}

template <DType Type>
constexpr int64_t kBytesOf =
    bytes_of(Type);  // NOLINT(modernize-avoid-c-style-cast): there is none.

template <DType Type>
[[gnu::always_inline]] inline Floats load_as_floats(const std::byte* from, int64_t count) {
  if constexpr (Type == DType::F32) return load_part(reinterpret_cast<const float*>(from), count);
  if constexpr (Type == DType::BF16) return as_floats(load_unsigned<2>(from, count) << 16);
  if constexpr (Type == DType::U8) return xsimd::to_float(load_unsigned<1>(from, count));
  if constexpr (Type == DType::I8) return xsimd::to_float(load_signed_bytes(from, count));
#ifdef __AVX512F__
  return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16((1U << count) - 1, from));
#else
  return from_half(load_unsigned<2>(from, count));
#endif
}

// The vector from element `at` on, of floats or halves. It asks for those `ahead` of it too.
[[gnu::always_inline]] inline Floats load_scales(const std::byte* from, DType type, int64_t at,
                                                 int64_t ahead = 0) {
  if (ahead > 0) __builtin_prefetch(from + (at + ahead) * (type == DType::F32 ? 4 : 2));
  if (type == DType::F32) return load_as_floats<DType::F32>(from + at * 4, kLanes);
  return type == DType::BF16 ? load_as_floats<DType::BF16>(from + at * 2, kLanes)
                             : load_as_floats<DType::F16>(from + at * 2, kLanes);
}

template <DType Type>
[[gnu::always_inline]] inline void store_floats_as(std::byte* to, Floats x, int64_t count) {
  if constexpr (Type == DType::F32) store_part(reinterpret_cast<float*>(to), x, count);
  if constexpr (Type == DType::BF16) store_low<2>(to, to_bfloat16(x), count);
  if constexpr (Type == DType::F16) store_low<2>(to, to_half(x), count);
  if constexpr (kBytesOf<Type> == 1) store_low<1>(to, to_words(x), count);
}

}  // namespace
}  // namespace strobe::cpu

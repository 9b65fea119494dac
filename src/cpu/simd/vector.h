#pragma once

#include <cstring>
#include <xsimd/xsimd.hpp>

#include "cpu/microkernels.h"

namespace strobe::cpu {
namespace {

template <typename T>
using Vector = xsimd::batch<T, STROBE_SIMD_ARCHITECTURE>;
using Floats = Vector<float>;
using Words = Vector<int32_t>;

constexpr int64_t kLanes = Floats::size;

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;  // 32 vector registers.
#else
constexpr int kTileVectors = 2;
#endif

// Loops over rows and vectors must be unrolled for the sums to stay in registers.
// NOLINTBEGIN(bugprone-macro-parentheses): `index` is a name to declare.
#define STROBE_UNROLLED_FOR(index, count) \
  _Pragma("GCC unroll 32") for (int index = 0; index < (count); ++index)
// NOLINTEND(bugprone-macro-parentheses)

// The first `count` floats of a vector, touching no memory beyond them. xsimd has masked accesses
// only for masks known at compile time.
#if defined(__AVX512F__)
inline Floats load_part(const float* from, int64_t count) {
  if (__builtin_constant_p(count) && count == kLanes) return Floats::load_unaligned(from);
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}
inline void store_part(float* to, Floats values, int64_t count) {
  _mm512_mask_storeu_ps(to, (1U << count) - 1, values);
}
#elif defined(__AVX2__)
inline __m256i first_lanes(int64_t count) {
  return Vector<int32_t>(0, 1, 2, 3, 4, 5, 6, 7) < static_cast<int32_t>(count);
}
inline Floats load_part(const float* from, int64_t count) {
  if (__builtin_constant_p(count) && count == kLanes) return Floats::load_unaligned(from);
  return _mm256_maskload_ps(from, first_lanes(count));
}
inline void store_part(float* to, Floats values, int64_t count) {
  // A masked store is many times slower than a plain one on AMD's processors.
  if (count == kLanes) return values.store_unaligned(to);
  _mm256_maskstore_ps(to, first_lanes(count), values);
}
#else
inline Floats load_part(const float* from, int64_t count) {
  if (count == kLanes) return Floats::load_unaligned(from);
  return {from[0], count > 1 ? from[1] : 0.0F, count > 2 ? from[2] : 0.0F, 0.0F};
}
inline void store_part(float* to, Floats values, int64_t count) {
  if (count == kLanes) return values.store_unaligned(to);
  std::memcpy(to, &values, count * sizeof(float));
}
#endif

inline Words as_words(Floats x) { return xsimd::bitwise_cast<int32_t>(x); }
inline Floats as_floats(Words x) { return xsimd::bitwise_cast<float>(x); }
inline Words load_words(const float* from) { return as_words(Floats::load_aligned(from)); }
inline Words load_part(const int32_t* from, int64_t count) {
  if (count == kLanes) return Words::load_unaligned(from);
#ifdef __AVX2__
  return as_words(load_part(reinterpret_cast<const float*>(from), count));
#else
  return {from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

// Wide division is slow. A product with the inverse, corrected once by its exact remainder, rounds
// the same, except for zeros and infinities.
[[gnu::always_inline]] inline Floats finite_quotient(Floats x, Floats divisor,
                                                     [[maybe_unused]] Floats inverse) {
#if defined(__FMA__) || defined(__aarch64__)
  const Floats rough = x * inverse;
  return xsimd::fma(xsimd::fnma(rough, divisor, x), inverse, rough);
#else
  return x / divisor;
#endif
}

// With the limit second, xsimd's min and max keep a NaN in `x` on every architecture.
inline Floats at_least(Floats x, Floats low) { return xsimd::max(x, low); }
inline Floats at_most(Floats x, Floats high) { return xsimd::min(x, high); }
inline Floats clamped(Floats x, float low, float high) { return at_most(at_least(x, low), high); }

// Bool is a byte here, so that loops over it vectorise.
struct Flag {};
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, Flag>, uint8_t, T>;

// Calls `function` with a null pointer to the C++ type, if `type` is an arithmetic type.
template <typename Function>
auto with_arithmetic_type(DType type, Function function) {
  switch (type) {
    case DType::Bool: return function(static_cast<Flag*>(nullptr));
    case DType::I32: return function(static_cast<int32_t*>(nullptr));
    case DType::I64: return function(static_cast<int64_t*>(nullptr));
    case DType::U64: return function(static_cast<uint64_t*>(nullptr));
    case DType::F32: return function(static_cast<float*>(nullptr));
    case DType::F64: return function(static_cast<double*>(nullptr));
    default: return decltype(function(static_cast<float*>(nullptr))){};
  }
}

}  // namespace
}  // namespace strobe::cpu

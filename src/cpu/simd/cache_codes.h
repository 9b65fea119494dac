#pragma once

#include "cpu/simd/float_codes.h"

// The codes of a quantised key-value cache.
namespace strobe::cpu {
namespace {

template <DType Type>
[[gnu::flatten]] void widen_typed(const std::byte* codes, int64_t count, float* to) {
  // The hardware's own prefetch stops at each page.
  constexpr int64_t kAhead = 4096;
  // Two lanes take each byte of U8. The odd one leaves its field where it lies, and scales it down.
  alignas(sizeof(Floats)) static constexpr uint32_t kLaneNumbers[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                      8, 9, 10, 11, 12, 13, 14, 15};
  [[maybe_unused]] const auto lanes = Vector<uint32_t>::load_aligned(kLaneNumbers);
  const Words fields = (xsimd::bitwise_cast<int32_t>(lanes) & 1) * (0xF0 - 0xF) + 0xF;
  [[maybe_unused]] const Floats factors = 15.0F / xsimd::to_float(fields);
  const auto widen = [&](int64_t at, int64_t some) {
    if constexpr (Type == DType::I8) {
      load_as_floats<Type>(codes + at, some).store_unaligned(to + at);
    } else if constexpr (Type == DType::U8) {
      const Words bytes = load_unsigned<1>(codes + at, some);
      STROBE_UNROLLED_FOR(half, 2) {
        const Words twice =
            xsimd::swizzle(bytes, (lanes >> 1) + static_cast<uint32_t>(half * kLanes / 2));
        xsimd::fma(xsimd::to_float(twice & fields), factors, Floats(-8.0F))
            .store_unaligned(to + 2 * at + half * kLanes);
      }
    } else {
      E4M3Codes{}(load_unsigned<1>(codes + at, some), 0).store_unaligned(to + at);
    }
  };
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    __builtin_prefetch(codes + at + kAhead);
    STROBE_UNROLLED_FOR(v, 4) widen(at + v * kLanes, kLanes);
  }
  for (; at < count; at += kLanes) widen(at, count - at < kLanes ? count - at : kLanes);
}

// It writes whole vectors, and for U8 pairs of them.
inline void widen_codes(const std::byte* codes, DType type, int64_t count, float* to) {
  if (type == DType::I8) return widen_typed<DType::I8>(codes, count, to);
  if (type == DType::U8) return widen_typed<DType::U8>(codes, count, to);
  widen_typed<DType::F8E4M3>(codes, count, to);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include <cstdint>

// The 8- and 16-bit float formats. Conversions round to nearest even and are written as selects, so
// that loops over them vectorise. They are always inlined because cpu/simd compiles them for
// several instruction sets, and the linker must not pick one copy for all.
namespace strobe {

// Without infinity, the greatest code is the only NaN, and overflow gives that.
template <typename Bits, int Fraction, bool HasInfinity = true>
struct SmallFloat {
  static constexpr int kSign = 8 * sizeof(Bits) - 1;
  static constexpr uint32_t kGreatest = (1U << kSign) - 1;
  static constexpr uint32_t kOverflow = HasInfinity ? kGreatest >> Fraction << Fraction : kGreatest;
  static constexpr int kDropped = 23 - Fraction;
  // A float's exponent less this one's, in its place.
  static constexpr uint32_t kRebias = (127 - (kGreatest >> (Fraction + 1))) << 23;
  // Floats near this are as far apart as the subnormals, so adding it does their rounding.
  static constexpr uint32_t kRounder = kRebias + ((kDropped + 1U) << 23);

  Bits bits;

  [[gnu::always_inline]] static SmallFloat from(float value) {
    const auto word = __builtin_bit_cast(uint32_t, value);
    const uint32_t magnitude = word & 0x7FFF'FFFFU;
    const float sum = __builtin_bit_cast(float, magnitude) + __builtin_bit_cast(float, kRounder);
    const uint32_t half_step = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1U);
    uint32_t result = magnitude < kRebias + (1U << 23)
                          ? __builtin_bit_cast(uint32_t, sum) - kRounder
                          : (magnitude - kRebias + half_step) >> kDropped;
    result = result > kOverflow ? kOverflow : result;
    result = magnitude > 0x7F80'0000U ? kOverflow | 1U << (Fraction - 1) : result;
    return {static_cast<Bits>(result | word >> 31 << kSign)};
  }

  [[gnu::always_inline]] float to_float() const {
    const uint32_t magnitude = bits & kGreatest;
    const float step = __builtin_bit_cast(float, kRounder - (23U << 23));
    const auto subnormal =
        __builtin_bit_cast(uint32_t, static_cast<float>(static_cast<int32_t>(magnitude)) * step);
    uint32_t result = magnitude < 1U << Fraction ? subnormal : (magnitude << kDropped) + kRebias;
    result |= magnitude >= kOverflow ? 0x7F80'0000U : 0;
    return __builtin_bit_cast(float, result | static_cast<uint32_t>(bits >> kSign) << 31);
  }
};

using Half = SmallFloat<uint16_t, 10>;
using Float8E4M3 = SmallFloat<uint8_t, 3, false>;
using Float8E5M2 = SmallFloat<uint8_t, 2>;

struct BFloat16 {
  uint16_t bits;

  [[gnu::always_inline]] static BFloat16 from(float value) {
    const auto word = __builtin_bit_cast(uint32_t, value);
    const uint32_t rounded = word + 0x7FFFU + ((word >> 16) & 1U);
    const bool is_nan = (word & 0x7FFF'FFFFU) > 0x7F80'0000U;
    return {static_cast<uint16_t>((is_nan ? word | 0x40'0000U : rounded) >> 16)};
  }

  [[gnu::always_inline]] float to_float() const {
    return __builtin_bit_cast(float, static_cast<uint32_t>(bits) << 16);
  }
};

}  // namespace strobe

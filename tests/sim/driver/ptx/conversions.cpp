// Conversions between types. The caller sets the rounding mode.
#include <algorithm>
#include <cmath>

#include "ptx/functions.h"
#include "ptx/lanewise.h"

namespace sim::ptx {
namespace {

double from_half(uint64_t bits) {
  const int exponent = bits >> 10 & 0x1f;
  const uint64_t fraction = bits & 0x3ff;
  const uint64_t biased = exponent == 0x1f ? 0x7ff : exponent - 15 + 1023;
  const double size =
      exponent == 0 ? fraction * 0x1p-24 : std::bit_cast<double>(biased << 52 | fraction << 42);
  return bits & 0x8000 ? -size : size;
}

// To either of the 16-bit types, with one rounding.
uint64_t narrow(double value, Type type, Rounding rounding) {
  if (std::isnan(value)) return 0x7fff;
  const int fraction_bits = type.kind == Type::kBrainFloat ? 7 : 10;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const uint64_t infinity = 0x7fff >> fraction_bits << fraction_bits;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 << 15;
  if (value == 0) return sign;
  if (std::isinf(value)) return sign | infinity;

  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  const int stored_exponent = std::max(exponent, 1 - bias);
  const int dropped = std::min(52 - fraction_bits + stored_exponent - exponent, 62);
  const uint64_t significand = (bits << 12 >> 12) | uint64_t{1} << 52;
  const uint64_t unit = uint64_t{1} << dropped;
  const bool outward = rounding == (sign ? Rounding::kDown : Rounding::kUp);
  uint64_t nudge = outward ? unit - 1 : 0;
  if (rounding == Rounding::kNearest) nudge = unit / 2 - 1 + (significand >> dropped & 1);
  // The leading one, and any carry out of the fraction, add to the exponent.
  const uint64_t size = (static_cast<uint64_t>(stored_exponent + bias - 1) << fraction_bits) +
                        ((significand + nudge) >> dropped);
  return sign | std::min(size, nudge ? infinity : infinity - 1);
}

uint64_t largest(Type type) { return type.mask() ^ type.sign(); }

uint64_t float_to_integer(uint64_t bits, Type to, Type from, Rounding /*rounding*/) {
  const double value = widen(bits, from);
  if (std::isnan(value)) {
    return from.bits == 64 || to.bits == 64 ? to.extend(uint64_t{1} << (to.bits - 1)) : 0;
  }
  if (value >= static_cast<double>(largest(to))) return largest(to);
  if (value <= -static_cast<double>(to.sign())) return -to.sign();
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t float_to_float(uint64_t bits, Type to, Type from, Rounding rounding) {
  const double value = widen(bits, from);
  if (to.bits == 16) return narrow(value, to, rounding);
  return to.bits == 32 ? bits_of(static_cast<float>(value)) : bits_of(value);
}

template <class Integer>
uint64_t to_float(Integer value, Type to, Rounding rounding) {
  if (to.bits == 16) return narrow(static_cast<double>(value), to, rounding);
  return to.bits == 32 ? bits_of(static_cast<float>(value)) : bits_of(static_cast<double>(value));
}

uint64_t integer_to_float(uint64_t bits, Type to, Type from, Rounding rounding) {
  const uint64_t value = from.extend(bits);
  return from.is_signed() ? to_float<int64_t>(value, to, rounding) : to_float(value, to, rounding);
}

uint64_t wrap_integer(uint64_t bits, Type to, Type from, Rounding /*rounding*/) {
  return to.extend(from.extend(bits));
}

uint64_t saturate_integer(uint64_t bits, Type to, Type from, Rounding /*rounding*/) {
  const uint64_t value = from.extend(bits);
  return value & from.sign() ? std::max<int64_t>(value, -to.sign()) : std::min(value, largest(to));
}

template <auto kConvert>
[[gnu::flatten]] void convert(const Instruction& instruction, Lanes& result, const Lanes& a,
                              const Lanes& /*b*/, const Lanes& /*c*/, const Lanes& /*d*/) {
  const Type to = instruction.type;
  const Type from = instruction.source_type;
  const Rounding rounding = instruction.rounding;
  Lanes converted;
  for (int i = 0; i < kWarpSize; ++i) converted[i] = kConvert(a[i], to, from, rounding);
  result = converted;
}

}  // namespace

double widen(uint64_t bits, Type type) {
  if (type.bits == 64) return float_of<double>(bits);
  if (type.bits == 32) return float_of<float>(bits);
  return type.kind == Type::kBrainFloat ? float_of<float>(bits << 16) : from_half(bits);
}

Compute conversion(Type to, Type from, bool saturating) {
  if (from.is_float()) return to.is_float() ? convert<float_to_float> : convert<float_to_integer>;
  if (to.is_float()) return convert<integer_to_float>;
  return saturating ? convert<saturate_integer> : convert<wrap_integer>;
}

}  // namespace sim::ptx

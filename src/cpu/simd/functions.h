#pragma once

#include <limits>

#include "cpu/simd/elementary.h"

// What each scalar function means: for vectors of floats, and for single elements.
namespace strobe::cpu {
namespace {

using ir::ScalarOp;

// Whether `on_vectors` has the function. The others are plain loops over `on_elements`.
constexpr bool has_vector_form(ScalarOp op) {
  return op >= ScalarOp::Neg && op != ScalarOp::Rem && op != ScalarOp::Pow && op < ScalarOp::Equal;
}

constexpr bool needs_floats(ScalarOp op) { return op >= ScalarOp::Floor && op <= ScalarOp::Cos; }

constexpr bool needs_integers(ScalarOp op) {
  return op >= ScalarOp::BitAnd && op <= ScalarOp::ShiftRight;
}

template <ScalarOp Op, typename T>
[[gnu::always_inline]] inline Vector<T> on_vectors(Vector<T> a, Vector<T> b) {
  using enum ScalarOp;
  // xsimd's minus subtracts from 0 on some processors, which leaves +0 as it is.
  if constexpr (Op == Neg) return a ^ Vector<T>(T{-0.0});
  if constexpr (Op == Abs) return xsimd::abs(a);
  // Without an instruction for these, it goes through integers, whose 0 has no sign.
  if constexpr (Op == Floor) return xsimd::copysign(xsimd::floor(a), a);
  if constexpr (Op == Ceil) return xsimd::copysign(xsimd::ceil(a), a);
  if constexpr (Op == Round) return xsimd::nearbyint(a);
  if constexpr (Op == Sqrt) return xsimd::sqrt(a);
  if constexpr (std::is_same_v<T, float>) {
    if constexpr (Op == Exp) return exponential(a);
    if constexpr (Op == Erf) return error_function(a);
    if constexpr (Op == Tanh) return hyperbolic_tangent(a);
  } else {
    if constexpr (Op == Exp) return xsimd::exp(a);
    if constexpr (Op == Erf) return xsimd::erf(a);
    if constexpr (Op == Tanh) return xsimd::tanh(a);
  }
  if constexpr (Op == Log) return xsimd::log(a);
  if constexpr (Op == Log1p) return xsimd::log1p(a);
  if constexpr (Op == Tan) return xsimd::tan(a);
  if constexpr (Op == Asin) return xsimd::asin(a);
  if constexpr (Op == Acos) return xsimd::acos(a);
  if constexpr (Op == Atan) return xsimd::atan(a);
  if constexpr (Op == Sinh) return xsimd::sinh(a);
  if constexpr (Op == Cosh) return xsimd::cosh(a);
  if constexpr (Op == Asinh) return xsimd::asinh(a);
  // xsimd's gives a number for some of what is below 1.
  if constexpr (Op == Acosh) return xsimd::acosh(xsimd::select(a < T{0}, Vector<T>(T{0}), a));
  if constexpr (Op == Atanh) return xsimd::atanh(a);
  if constexpr (Op == Sin) return xsimd::sin(a);
  if constexpr (Op == Cos) return xsimd::cos(a);
  if constexpr (Op == Add) return a + b;
  if constexpr (Op == Sub) return a - b;
  if constexpr (Op == Mul) return a * b;
  if constexpr (Op == Div) return a / b;

#ifdef __x86_64__
  // These give `a` unless `b` is beyond it, so also if either is NaN or both are zeros.
  if constexpr (Op == Min) return xsimd::select(xsimd::isnan(b), b, xsimd::min(a, b));
  if constexpr (Op == Max) return xsimd::select(xsimd::isnan(b), b, xsimd::max(a, b));
#else
  if constexpr (Op == Min) return xsimd::select((b < a) | xsimd::isnan(b), b, a);
  if constexpr (Op == Max) return xsimd::select((a < b) | xsimd::isnan(b), b, a);
#endif
}

template <typename T>
T integer_power(T base, T exponent) {
  using Bits = std::make_unsigned_t<T>;
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  Bits power = 1;
  auto square = static_cast<Bits>(base);
  for (auto bits = static_cast<Bits>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) power *= square;
  }
  return static_cast<T>(power);
}

// Integer arithmetic wraps, and never traps.
template <ScalarOp Op, typename T>
T on_integers(T a, T b) {
  using enum ScalarOp;
  using Bits = std::make_unsigned_t<T>;
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  if constexpr (Op == Neg) return static_cast<T>(0 - x);
  if constexpr (Op == Abs) return a > 0 || !std::is_signed_v<T> ? a : static_cast<T>(0 - x);
  if constexpr (Op == Add) return static_cast<T>(x + y);
  if constexpr (Op == Sub) return static_cast<T>(x - y);
  if constexpr (Op == Mul) return static_cast<T>(x * y);
  if constexpr (Op == Div) return b == 0 || by_minus_one ? static_cast<T>(x * y) : a / b;
  if constexpr (Op == Rem) return b == 0 || by_minus_one ? 0 : a % b;
  if constexpr (Op == Pow) return integer_power(a, b);
  if constexpr (Op == Min) return b < a ? b : a;
  if constexpr (Op == Max) return a < b ? b : a;
  if constexpr (Op == BitAnd) return static_cast<T>(x & y);
  if constexpr (Op == BitOr) return static_cast<T>(x | y);
  if constexpr (Op == BitXor) return static_cast<T>(x ^ y);
  constexpr Bits kLastBit = 8 * sizeof(T) - 1;
  if constexpr (Op == ShiftLeft) return y > kLastBit ? 0 : static_cast<T>(x << y);
  if constexpr (Op == ShiftRight) return static_cast<T>(y > kLastBit ? a >> kLastBit >> 1 : a >> y);
}

template <ScalarOp Op, typename T>
auto on_elements(T a, T b) {
  using enum ScalarOp;
  if constexpr (Op == Equal) {
    return static_cast<uint8_t>(a == b);
  } else if constexpr (Op == Less) {
    return static_cast<uint8_t>(a < b);
  } else if constexpr (Op == LessEqual) {
    return static_cast<uint8_t>(a <= b);
  } else if constexpr (std::is_integral_v<T>) {
    return on_integers<Op>(a, b);
  } else if constexpr (Op == Rem) {
    return static_cast<T>(__builtin_fmod(a, b));
  } else if constexpr (Op == Pow) {
    // xsimd's is exp(b * log(a)), which makes 3 to the 6th less than 729. Squares and cubes, the
    // powers that models spend time on, are lowered to products.
    if constexpr (std::is_same_v<T, float>) {
      return __builtin_powf(a, b);
    } else {
      return __builtin_pow(a, b);
    }
  } else if constexpr (Op == Add || Op == Mul) {
    return Op == Add ? a + b : a * b;
  } else {
    static_assert(Op == Min || Op == Max);
    return (Op == Min ? b < a : a < b) || __builtin_isnan(b) ? b : a;
  }
}

template <typename To, typename From>
Stored<To> convert(From x) {
  if constexpr (std::is_same_v<To, Flag>) {
    return x != 0;
  } else if constexpr (std::is_class_v<From>) {
    return x.to_float();
  } else if constexpr (std::is_class_v<To>) {
    return To::from(x);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // ONNX leaves a float out of range undefined, and so does C++. Give what x86 gives.
    constexpr To kLowest = std::numeric_limits<To>::min();
    constexpr auto kEnd = static_cast<From>((std::numeric_limits<To>::max() >> 1) + 1) * 2;
    return x >= static_cast<From>(kLowest) && x < kEnd ? static_cast<To>(x) : kLowest;
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include <limits>
#include <numbers>

#include "cpu/simd/vector.h"

// The elementary functions that models spend time on, for floats and without branches. Each is a
// minimax fit, within 4e-7 of the true value relatively.
namespace strobe::cpu {
namespace {

// The coefficients start from the constant.
template <typename... Rest>
[[gnu::always_inline]] inline Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return xsimd::fma(polynomial(x, rest...), x, Floats(constant));
  }
}

// Gives 0 in place of a subnormal number, which would slow whatever reads it.
[[gnu::always_inline]] inline Floats exponential(Floats x) {
  constexpr float kMin = -87.3365F;
  // Adding this rounds to a whole number, which is then the sum's lowest bits.
  constexpr float kRounder = 12582912;
  const Floats inside = clamped(x, kMin, 89);
  const Floats rounded = xsimd::fma(inside, Floats(std::numbers::log2e_v<float>), Floats(kRounder));
  const Floats power = rounded - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  constexpr float kHigh = 355.0F / 512;
  constexpr auto kLow = static_cast<float>(std::numbers::ln2 - kHigh);
  const Floats rest = xsimd::fnma(power, Floats(kLow), xsimd::fnma(power, Floats(kHigh), inside));
  const Floats factor = polynomial(rest, 1, 1, 0.499999934F, 0.166665201F, 0.0416683942F,
                                   0.00836878082F, 0.00138144665F);
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, Floats(kMin), _CMP_NLT_UQ), factor, power);
#else
  const auto bits = [](Floats each) { return xsimd::bitwise_cast<int32_t>(each); };
  const Floats scaled = xsimd::bitwise_cast<float>(bits(factor) + (bits(rounded) << 23));
  const Floats infinite_or_nan = x + std::numeric_limits<float>::infinity();
  return xsimd::select(x < kMin, Floats(0.0F),
                       xsimd::select(x <= 88.7228317F, scaled, infinite_or_nan));
#endif
}

// At the end of its range the fit passes 1, so that the clamp makes the tail exact.
[[gnu::always_inline]] inline Floats error_function(Floats x) {
  x = clamped(x, -4.5F, 4.5F);
  const Floats square = x * x;
  const Floats above = polynomial(square, 1.12837911F, 0.189667866F, 0.0526682213F, 0.00373839121F,
                                  0.000285063346F, 2.066467e-06F);
  const Floats below = polynomial(square, 1, 0.501421571F, 0.113819391F, 0.0149143673F,
                                  0.00115738739F, 3.82700164e-05F);
  return clamped(x * above / below, -1, 1);
}

// Within 2e-4 absolutely. It passes 1 at 2.8, and then keeps rising.
[[gnu::always_inline]] inline Floats rough_error_function(Floats x) {
  return clamped(x * polynomial(x * x, 1.12730166F, -0.370307691F, 0.103592909F, -0.0201331927F,
                                0.00251034657F, -0.000177756851F, 5.37703221e-06F),
                 -1, 1);
}

[[gnu::always_inline]] inline Floats hyperbolic_tangent(Floats x) {
  x = clamped(x, -11, 11);
  const Floats square = x * x;
  const Floats above =
      polynomial(square, 1, 0.133810252F, 0.0034955875F, 2.06090717e-05F, 1.33546481e-08F);
  const Floats below =
      polynomial(square, 1, 0.467143416F, 0.0258769784F, 0.000328563357F, 7.77655259e-07F);
  return clamped(x * above / below, -1, 1);
}

}  // namespace
}  // namespace strobe::cpu

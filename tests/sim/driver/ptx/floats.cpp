// Single- and double-precision functions. The caller sets the rounding mode.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "ptx/functions.h"
#include "ptx/lanewise.h"
#include "ptx/tokens.h"

namespace sim::ptx {
namespace {

// Relative errors. Added to that of the final rounding, they stay within the PTX ISA's bounds.
constexpr double kOneUlp = 0x1p-25;
constexpr double kTwoUlps = 0x3p-25;
constexpr double kSineError = 0x1p-21;
constexpr double kTanhError = 0x1p-12;

// An approximate instruction errs up or down, always the same way for the same operand. A result
// that a float holds exactly is spared: libdevice's expf(0) is 1 only because ex2(0) is.
float approximate(double exact, double error) {
  const auto rounded = static_cast<float>(exact);
  if (rounded == exact) return rounded;
  const bool up = (std::bit_cast<uint64_t>(exact) * 0x9e3779b97f4a7c15) >> 63;
  return static_cast<float>(exact * (up ? 1 + error : 1 - error));
}

// It multiplies by a reciprocal, which is zero for the largest divisors.
float fast_quotient(double a, double b) {
  return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : approximate(a / b, kTwoUlps);
}

// The coarse double-precision instructions see and give only the upper word.
double upper_word(double value) {
  if (std::isnan(value)) return value;
  return std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 32 << 32);
}

// A NaN loses to any number, and -0 is less than +0.
template <class Float>
Float smaller(Float a, Float b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class Float>
Float larger(Float a, Float b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

template <class Float>
Float flush(Float a) {
  return std::abs(a) < std::numeric_limits<Float>::min() ? std::copysign(Float{0}, a) : a;
}

template <class Float>
uint64_t compare(const Lane& x) {
  const auto a = float_of<Float>(x.a);
  const auto b = float_of<Float>(x.b);
  return ((a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered) & x.c) != 0;
}

#define FUNCTION(Float, name, arity, result)                \
  Function {                                                \
    name, arity, lanewise([](const Lane& x) {               \
      [[maybe_unused]] const auto a = float_of<Float>(x.a); \
      [[maybe_unused]] const auto b = float_of<Float>(x.b); \
      [[maybe_unused]] const auto c = float_of<Float>(x.c); \
      return bits_of(static_cast<Float>(result));           \
    })                                                      \
  }

template <class Float>
constexpr auto exact_functions() {
  return std::array{
      FUNCTION(Float, "add", 2, a + b),
      FUNCTION(Float, "sub", 2, a - b),
      FUNCTION(Float, "mul", 2, (a * b)),
      FUNCTION(Float, "div", 2, a / b),
      FUNCTION(Float, "fma", 3, std::fma(a, b, c)),
      FUNCTION(Float, "rcp", 1, 1 / a),
      FUNCTION(Float, "sqrt", 1, std::sqrt(a)),
      FUNCTION(Float, "neg", 1, -a),
      FUNCTION(Float, "abs", 1, std::abs(a)),
      FUNCTION(Float, "copysign", 2, std::copysign(b, a)),
      FUNCTION(Float, "min", 2, smaller(a, b)),
      FUNCTION(Float, "max", 2, larger(a, b)),
      FUNCTION(Float, "min.NaN", 2, std::isunordered(a, b) ? a + b : smaller(a, b)),
      FUNCTION(Float, "max.NaN", 2, std::isunordered(a, b) ? a + b : larger(a, b)),
      // Parts of other instructions.
      FUNCTION(Float, "rni", 1, std::nearbyint(a)),
      FUNCTION(Float, "rzi", 1, std::trunc(a)),
      FUNCTION(Float, "rmi", 1, std::floor(a)),
      FUNCTION(Float, "rpi", 1, std::ceil(a)),
      FUNCTION(Float, "ftz", 1, flush(a)),
      FUNCTION(Float, "sat", 1, a > 1 ? 1 : (a > 0 ? a : 0)),
      Function{"compare", 3, lanewise([](const Lane& x) { return compare<Float>(x); })},
  };
}

constexpr auto kExactSingles = exact_functions<float>();
constexpr auto kExactDoubles = exact_functions<double>();

constexpr std::array kApproximateSingles{
    FUNCTION(float, "div.approx", 2, fast_quotient(a, b)),
    FUNCTION(float, "div.full", 2, approximate(double{a} / b, kTwoUlps)),
    FUNCTION(float, "rcp.approx", 1, approximate(1.0 / a, kOneUlp)),
    FUNCTION(float, "sqrt.approx", 1, approximate(std::sqrt(double{a}), kOneUlp)),
    FUNCTION(float, "rsqrt.approx", 1, approximate(1 / std::sqrt(double{a}), kOneUlp)),
    FUNCTION(float, "ex2.approx", 1, approximate(std::exp2(double{a}), kTwoUlps)),
    FUNCTION(float, "lg2.approx", 1, approximate(std::log2(double{a}), kTwoUlps)),
    FUNCTION(float, "sin.approx", 1, approximate(std::sin(double{a}), kSineError)),
    FUNCTION(float, "cos.approx", 1, approximate(std::cos(double{a}), kSineError)),
    FUNCTION(float, "tanh.approx", 1,
             std::clamp(approximate(std::tanh(double{a}), kTanhError), -1.0F, 1.0F)),
};

// Ties go away from zero.
float to_tf32(float a) {
  if (!std::isfinite(a)) return a;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(a) + 0x1000) & 0xffffe000);
}

constexpr std::array kOtherSingles{FUNCTION(float, "tf32", 1, to_tf32(a))};

constexpr std::array kApproximateDoubles{
    FUNCTION(double, "rsqrt.approx", 1, 1 / std::sqrt(a)),
    FUNCTION(double, "rcp.approx.ftz", 1, upper_word(flush(1 / flush(upper_word(a))))),
    FUNCTION(double, "rsqrt.approx.ftz", 1, upper_word(1 / std::sqrt(flush(upper_word(a))))),
};

template <class... Tables>
const Function* search(std::string_view name, const Tables&... tables) {
  for (const std::span<const Function> table : {std::span<const Function>(tables)...}) {
    const auto found = std::ranges::find(table, name, &Function::name);
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

}  // namespace

const Function& float_function(std::string_view name, Type type) {
  if (type.bits < 32) throw Unsupported{"arithmetic on single halves"};
  const Function* found = type.bits == 32
                              ? search(name, kExactSingles, kApproximateSingles, kOtherSingles)
                              : search(name, kExactDoubles, kApproximateDoubles);
  if (!found) throw Unsupported{"the instruction " + std::string(name)};
  return *found;
}

}  // namespace sim::ptx

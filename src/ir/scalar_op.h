#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace strobe::ir {

// The scalar functions: X(name, operands, costly). A costly one is never computed twice for the
// sake of fusion. Div and Rem truncate, and give 0 for an integer divisor of 0. Min and Max
// propagate NaN. Pow of integers wraps, and truncates a fraction. Round takes halves to the even
// neighbour. A shift by the width of the arithmetic type or more moves every bit out. Reinterpret
// keeps the bits of a 32- or 64-bit value.
#define STROBE_SCALAR_OPS(X) \
  X(Cast, 1, false)          \
  X(Reinterpret, 1, false)   \
  X(Neg, 1, false)           \
  X(Abs, 1, false)           \
  X(Floor, 1, false)         \
  X(Ceil, 1, false)          \
  X(Round, 1, false)         \
  X(Sqrt, 1, true)           \
  X(Exp, 1, true)            \
  X(Log, 1, true)            \
  X(Erf, 1, true)            \
  X(Tanh, 1, true)           \
  X(Log1p, 1, true)          \
  X(Tan, 1, true)            \
  X(Asin, 1, true)           \
  X(Acos, 1, true)           \
  X(Atan, 1, true)           \
  X(Sinh, 1, true)           \
  X(Cosh, 1, true)           \
  X(Asinh, 1, true)          \
  X(Acosh, 1, true)          \
  X(Atanh, 1, true)          \
  X(Sin, 1, true)            \
  X(Cos, 1, true)            \
  X(Add, 2, false)           \
  X(Sub, 2, false)           \
  X(Mul, 2, false)           \
  X(Div, 2, true)            \
  X(Rem, 2, true)            \
  X(Pow, 2, true)            \
  X(Min, 2, false)           \
  X(Max, 2, false)           \
  X(Equal, 2, false)         \
  X(Less, 2, false)          \
  X(LessEqual, 2, false)     \
  X(BitAnd, 2, false)        \
  X(BitOr, 2, false)         \
  X(BitXor, 2, false)        \
  X(ShiftLeft, 2, false)     \
  X(ShiftRight, 2, false)    \
  X(Select, 3, false)

enum class ScalarOp : uint8_t {
#define STROBE_ENUMERATOR(name, operands, costly) name,
  STROBE_SCALAR_OPS(STROBE_ENUMERATOR)
#undef STROBE_ENUMERATOR
};

std::string_view format_as(ScalarOp op);
int operand_count(ScalarOp op);
bool is_costly(ScalarOp op);
bool is_comparison(ScalarOp op);

// What reducing nothing by Add, Mul, Min or Max gives.
Scalar neutral_element(ScalarOp op, DType type);

}  // namespace strobe::ir

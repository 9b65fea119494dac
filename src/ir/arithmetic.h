#pragma once

#include <vector>

#include "ir/builder.h"

// Builders of values that compute. Operands broadcast as in NumPy.
namespace strobe::ir {

Tensor map(ScalarOp op, std::vector<Tensor> operands);
Tensor cast(Tensor x, DType type);
// The same, but a half is rounded only if it is stored: for undoing `widen`.
Tensor narrow(Tensor x, DType type);
// A scalar of the same type as `x`.
Tensor like(Tensor x, double value);

// The same of a size, which may differ between Runs.
Tensor size_as(Builder& builder, Size size, DType type);

// An operand that may be written as a plain number, which takes the other operand's type.
class Operand {
 public:
  Operand(Tensor tensor) : content_(tensor) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : content_(number) {}  // NOLINT(google-explicit-constructor)

  Tensor beside(const Operand& other) const;

 private:
  std::variant<Tensor, double> content_;
};

Tensor binary(ScalarOp op, const Operand& a, const Operand& b);
Tensor select(Tensor condition, const Operand& then, const Operand& otherwise);

inline Tensor operator+(Operand a, Operand b) { return binary(ScalarOp::Add, a, b); }
inline Tensor operator-(Operand a, Operand b) { return binary(ScalarOp::Sub, a, b); }
inline Tensor operator*(Operand a, Operand b) { return binary(ScalarOp::Mul, a, b); }
inline Tensor operator/(Operand a, Operand b) { return binary(ScalarOp::Div, a, b); }
inline Tensor minimum(Operand a, Operand b) { return binary(ScalarOp::Min, a, b); }
inline Tensor maximum(Operand a, Operand b) { return binary(ScalarOp::Max, a, b); }
inline Tensor equal(Operand a, Operand b) { return binary(ScalarOp::Equal, a, b); }
inline Tensor less(Operand a, Operand b) { return binary(ScalarOp::Less, a, b); }
inline Tensor less_equal(Operand a, Operand b) { return binary(ScalarOp::LessEqual, a, b); }

inline Tensor clamp(Tensor x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Tensor bit_and(Operand a, Operand b) { return binary(ScalarOp::BitAnd, a, b); }
inline Tensor shift_right(Operand a, Operand b) { return binary(ScalarOp::ShiftRight, a, b); }

// Logic on Bool.
inline Tensor operator&(Tensor a, Tensor b) { return minimum(a, b); }
inline Tensor operator|(Tensor a, Tensor b) { return maximum(a, b); }
inline Tensor operator!(Tensor x) { return equal(x, 0); }

inline Tensor operator-(Tensor x) { return map(ScalarOp::Neg, {x}); }
inline Tensor abs(Tensor x) { return map(ScalarOp::Abs, {x}); }
inline Tensor floor(Tensor x) { return map(ScalarOp::Floor, {x}); }
inline Tensor ceil(Tensor x) { return map(ScalarOp::Ceil, {x}); }
inline Tensor round_even(Tensor x) { return map(ScalarOp::Round, {x}); }
inline Tensor sqrt(Tensor x) { return map(ScalarOp::Sqrt, {x}); }
inline Tensor exp(Tensor x) { return map(ScalarOp::Exp, {x}); }
inline Tensor log(Tensor x) { return map(ScalarOp::Log, {x}); }
inline Tensor erf(Tensor x) { return map(ScalarOp::Erf, {x}); }
inline Tensor tanh(Tensor x) { return map(ScalarOp::Tanh, {x}); }

// `x` in the type that kernels compute in, so that nothing is rounded between formula steps.
inline Tensor widen(Tensor x) { return cast(x, arithmetic_type(x.type())); }

// The reduced axes stay, with extent 1.
Tensor reduce(ScalarOp op, Tensor x, std::vector<int> axes);
inline Tensor sum(Tensor x, std::vector<int> axes) {
  return reduce(ScalarOp::Add, x, std::move(axes));
}
Tensor mean(Tensor x, const std::vector<int>& axes);

// Both operands have rank 2 or more.
Tensor matmul(Tensor a, Tensor b);
// NumPy's matmul, where a vector is a row on the left and a column on the right.
Tensor numpy_matmul(Tensor a, Tensor b);
Tensor convolve(Tensor x, Tensor filters, std::vector<Window> windows, int64_t groups,
                const Shape& positions);
// A matmul or convolution with the geometry and the origins of another.
Tensor contract_as(const Value& like, const Contraction& parts, const std::vector<Tensor>& operands,
                   DType type);

}  // namespace strobe::ir

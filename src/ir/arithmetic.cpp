#include "ir/arithmetic.h"

#include <algorithm>

#include "base/error.h"
#include "ir/movement.h"

namespace strobe::ir {
namespace {

Tensor convert(Tensor x, DType type, bool rounds) {
  if (x.type() == type) return x;
  // Before a view that drops nothing a cast is never more work, and a weight then folds once
  // whatever the batch.
  const View* moved = x.value().plain_view();
  if (moved != nullptr &&
      element_count(x.operand(0).shape()).sample() <= element_count(x.shape()).sample()) {
    const Tensor result = convert(x.operand(0), type, rounds);
    return x.builder().add(*moved, {result}, type, x.shape(), x.value().origins);
  }
  return x.builder().add(Map{ScalarOp::Cast, rounds}, {x}, type, x.shape());
}

}  // namespace

Tensor map(ScalarOp op, std::vector<Tensor> operands) {
  Shape shape;
  for (const Tensor operand : operands) shape = broadcast_shape(shape, operand.shape());
  for (Tensor& operand : operands) operand = broadcast(operand, shape);
  const DType type = is_comparison(op) ? DType::Bool : operands.back().type();
  return operands[0].builder().add(Map{op}, operands, type, shape);
}

Tensor cast(Tensor x, DType type) { return convert(x, type, true); }

Tensor narrow(Tensor x, DType type) {
  return convert(x, type, type != DType::F16 && type != DType::BF16);
}

Tensor like(Tensor x, double value) { return x.builder().number(x.type(), value); }

Tensor size_as(Builder& builder, Size size, DType type) {
  if (size.is_static() && is_float(type)) {
    return builder.number(type, static_cast<double>(size.sample()));
  }
  return cast(builder.iota({size}), type);
}

Tensor Operand::beside(const Operand& other) const {
  if (const auto* tensor = std::get_if<Tensor>(&content_)) return *tensor;
  return like(std::get<Tensor>(other.content_), std::get<double>(content_));
}

Tensor binary(ScalarOp op, const Operand& a, const Operand& b) {
  return map(op, {a.beside(b), b.beside(a)});
}

Tensor select(Tensor condition, const Operand& then, const Operand& otherwise) {
  return map(ScalarOp::Select, {condition, then.beside(otherwise), otherwise.beside(then)});
}

Tensor reduce(ScalarOp op, Tensor x, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return x.extent(axis).is(1); });
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  if (x.is_empty()) return x.builder().literal(x.type(), neutral_element(op, x.type()), shape);
  return x.builder().add(Reduce{op, std::move(axes)}, {x}, x.type(), shape);
}

Tensor mean(Tensor x, const std::vector<int>& axes) {
  Size count = 1;
  for (const int axis : axes) count = count * x.extent(axis);
  const Tensor wide = widen(x);
  const Tensor divisor = size_as(x.builder(), count, wide.type());
  return narrow(sum(wide, axes) / divisor, x.type());
}

Tensor matmul(Tensor a, Tensor b) {
  const Size depth = a.extent(a.rank() - 1);
  require(depth == b.extent(b.rank() - 2), "matrices of shapes {} and {} cannot be multiplied",
          describe(a.shape()), describe(b.shape()));
  const Shape batch = broadcast_shape(Shape(a.shape().begin(), a.shape().end() - 2),
                                      Shape(b.shape().begin(), b.shape().end() - 2));
  const auto batch_of = [&](Size rows, Size columns) {
    Shape shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const Size rows = a.extent(a.rank() - 2);
  const Size columns = b.extent(b.rank() - 1);
  if (depth.is(0)) return a.builder().number(a.type(), 0, batch_of(rows, columns));
  return a.builder().add(MatMul{{arithmetic_type(a.type())}},
                         {broadcast(a, batch_of(rows, depth)),
                          broadcast(b, batch_of(b.extent(b.rank() - 2), columns))},
                         a.type(), batch_of(rows, columns));
}

Tensor numpy_matmul(Tensor a, Tensor b) {
  require(a.rank() > 0 && b.rank() > 0, "an input is a scalar");
  const Tensor result =
      matmul(a.rank() == 1 ? along_axis(a, 1, 2) : a, b.rank() == 1 ? along_axis(b, 0, 2) : b);
  std::vector<int> added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

Tensor convolve(Tensor x, Tensor filters, std::vector<Window> windows, int64_t groups,
                const Shape& positions) {
  Conv conv{{arithmetic_type(x.type())}, std::move(windows), groups};
  require(conv.groups > 0 && x.extent(1) == filters.extent(1) * conv.groups &&
              floor_div(filters.extent(0), conv.groups) * conv.groups == filters.extent(0),
          "the channels of input {} and weights {} do not fit {} group(s)", describe(x.shape()),
          describe(filters.shape()), conv.groups);
  Shape shape{x.extent(0), filters.extent(0)};
  shape.insert(shape.end(), positions.begin(), positions.end());
  if (x.is_empty() || filters.is_empty()) return x.builder().number(x.type(), 0, shape);
  return x.builder().add(std::move(conv), {x, filters}, x.type(), shape);
}

Tensor contract_as(const Value& like, const Contraction& parts, const std::vector<Tensor>& operands,
                   DType type) {
  Primitive primitive = MatMul{parts};
  if (const auto* conv = like.as<Conv>())
    primitive = Conv{parts, conv->windows, conv->groups, conv->exact};
  return operands[0].builder().add(std::move(primitive), operands, type, like.shape, like.origins);
}

}  // namespace strobe::ir

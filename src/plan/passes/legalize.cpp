#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"

namespace strobe::plan {
namespace {

using ir::Shape;
using ir::Tensor;

Tensor with_unit_axis(Tensor x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor expand_matmul(Tensor a, Tensor b) {
  const int depth = a.rank() - 1;
  return squeeze(sum(with_unit_axis(a, depth + 1) * with_unit_axis(b, depth - 1), {depth}),
                 {depth});
}

// The product is [batch, group, out, in, positions..., taps...].
Tensor expand_conv(Tensor x, Tensor filters, const ir::Conv& conv, const Shape& result) {
  const Shape positions(result.begin() + 2, result.end());
  const Shape taps(filters.shape().begin() + 2, filters.shape().end());
  const Tensor windows = sliding_windows(x, conv.windows, positions, taps, like(x, 0));
  Shape left = windows.shape();
  left.insert(left.erase(left.begin() + 1), {conv.groups, 1, filters.extent(1)});
  Shape right{conv.groups, floor_div(filters.extent(0), conv.groups), filters.extent(1)};
  right.insert(right.end(), positions.size(), 1);
  right.insert(right.end(), taps.begin(), taps.end());

  const Tensor product = reshape(windows, left) * reshape(filters, right);
  std::vector<int> summed = ir::axis_range(x.rank() + 2, product.rank());
  summed.push_back(3);
  return reshape(sum(product, summed), result);
}

Tensor widen_quantized(const ir::Value& value, std::vector<Tensor> operands) {
  for (Tensor& operand : operands) {
    if (operand.type() == value.type) operand = widen(operand);
  }
  ir::Builder& builder = operands[0].builder();
  return narrow(builder.add(value.primitive, operands, DType::F32, value.shape), value.type);
}

}  // namespace

ir::Graph legalize(const ir::Graph& graph, const std::vector<DType>& types) {
  const auto in_library = [&](DType type) { return std::ranges::count(types, type) != 0; };
  return rewrite(
      graph,
      [&](ir::Builder& builder, ir::ValueId id,
          const std::vector<Tensor>& operands) -> std::optional<Tensor> {
        const ir::Value& value = graph[id];
        const auto* routine = value.as<ir::Routine>();
        if (std::get_if<ir::QuantizedMatMul>(routine) && !in_library(value.type)) {
          return widen_quantized(value, operands);
        }
        if (value.contraction() == nullptr || in_library(value.type)) return std::nullopt;
        const Tensor a = widen(operands[0]);
        const Tensor b = widen(operands[1]);
        if (in_library(a.type())) {
          return narrow(builder.add(value.primitive, {a, b}, a.type(), value.shape), value.type);
        }
        const auto* conv = value.as<ir::Conv>();
        return narrow(conv != nullptr ? expand_conv(a, b, *conv, value.shape) : expand_matmul(a, b),
                      value.type);
      });
}

}  // namespace strobe::plan

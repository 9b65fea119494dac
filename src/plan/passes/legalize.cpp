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

}  // namespace

ir::Graph legalize(const ir::Graph& graph, const std::vector<DType>& types) {
  const auto in_library = [&](DType type) { return std::ranges::count(types, type) != 0; };
  return rewrite(
      graph,
      [&](ir::Builder& builder, ir::ValueId id,
          const std::vector<Tensor>& operands) -> std::optional<Tensor> {
        const ir::Value& value = graph[id];
        const bool attends = value.as<ir::Attention>() && !decodes(graph, value);
        if ((value.contraction() == nullptr && !attends) || in_library(value.type))
          return std::nullopt;
        std::vector<Tensor> wide = operands;
        for (Tensor& operand : wide) {
          if (operand.type() == value.type) operand = widen(operand);
        }
        const DType type = arithmetic_type(value.type);
        if (in_library(type) || value.quantized_weights())
          return narrow(builder.add(value.primitive, wide, type, value.shape), value.type);
        const Tensor a = wide[0];
        const Tensor b = wide[1];
        const auto* conv = value.as<ir::Conv>();
        return narrow(conv != nullptr ? expand_conv(a, b, *conv, value.shape) : expand_matmul(a, b),
                      value.type);
      });
}

}  // namespace strobe::plan

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"

namespace strobe::plan {
namespace {

using ir::Shape;
using ir::Tensor;

Tensor expand_matmul(Tensor a, Tensor b) {
  const int depth = a.rank() - 1;
  return squeeze(sum(insert_axis(a, depth + 1) * insert_axis(b, depth - 1), {depth}), {depth});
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

void legalize(ir::Graph& graph, const std::vector<DType>& types) {
  const auto in_library = [&](DType type) { return std::ranges::count(types, type) != 0; };
  const auto is_lacking = [&](const ir::Value& value) {
    return (value.contraction() || (value.as<ir::Attention>() && !decodes(graph, value))) &&
           !in_library(value.type);
  };
  rewrite_where(
      graph, is_lacking, [&](ir::Builder& builder, ir::ValueId id, std::vector<Tensor> x) {
        const ir::Value& value = graph[id];
        for (Tensor& operand : x) {
          if (operand.type() == value.type) operand = widen(operand);
        }
        const DType type = arithmetic_type(value.type);
        if (in_library(type) || value.quantized_weights())
          return narrow(builder.add(value.primitive, x, type, value.shape), value.type);
        const auto* conv = value.as<ir::Conv>();
        return narrow(
            conv ? expand_conv(x[0], x[1], *conv, value.shape) : expand_matmul(x[0], x[1]),
            value.type);
      });
}

}  // namespace strobe::plan

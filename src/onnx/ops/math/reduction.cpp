// Operators that combine the elements along axes.

#include <algorithm>

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

using Axes = const std::vector<int>&;

Tensor drop_unless_kept(Call& x, Tensor reduced, Axes axes) {
  return x.node().flag("keepdims", true) ? reduced : squeeze(reduced, axes);
}

template <Tensor (*Formula)(Tensor, Axes)>
Operator reduction(std::string_view name) {
  const auto lower = [](Call& x) {
    // As in PyTorch and ORT, a scalar may be reduced along the axis 0 or -1.
    std::vector<int> axes = distinct_axes(x.sizes("axes", 1), std::max(x[0].rank(), 1));
    if (x[0].rank() == 0) axes.clear();
    if (axes.empty() && !x.node().flag("noop_with_empty_axes")) {
      axes = ir::axis_range(0, x[0].rank());
    }
    return drop_unless_kept(x, Formula(x[0], axes), axes);
  };
  return {name, lower, {"axes", "keepdims", "noop_with_empty_axes"}, {1}};
}

template <ScalarOp Op>
Tensor fold(Tensor x, Axes axes) {
  return reduce(Op, x, axes);
}

Tensor l1_norm(Tensor x, Axes axes) { return sum(abs(x), axes); }
Tensor sum_of_squares(Tensor x, Axes axes) {
  x = widen(x);
  return sum(x * x, axes);
}
Tensor l2_norm(Tensor x, Axes axes) { return sqrt(sum_of_squares(as_real(x), axes)); }
Tensor log_sum(Tensor x, Axes axes) { return log(sum(as_real(x), axes)); }

Tensor log_sum_exp(Tensor x, Axes axes) {
  x = as_real(x);
  const Tensor peak = reduce(ScalarOp::Max, x, axes);
  const Tensor shift = select(equal(peak - peak, 0), peak, 0);  // An infinite peak would give NaN.
  return log(sum(exp(x - shift), axes)) + shift;
}

template <ScalarOp Op>
Tensor position_of_extreme(Call& call) {
  const Tensor x = call[0];
  const int axis = normal_axis(call.node().integer("axis"), std::max(x.rank(), 1));
  if (x.rank() == 0) return call.builder().number(DType::I64, 0, {});
  require(!x.extent(axis).is(0), "axis {} of the shape {} is empty", axis, describe(x.shape()));
  const ScalarOp pick = call.node().flag("select_last_index") ? ScalarOp::Max : ScalarOp::Min;
  // Positions that fit a float share the elements' vectors.
  const DType type = x.type() == DType::F32 && x.extent(axis) <= 1 << 24 ? DType::F32 : DType::I64;
  const Tensor loser = call.builder().literal(type, neutral_element(pick, type));
  const Tensor position = cast(indices_along(call.builder(), x.extent(axis), axis, x.rank()), type);
  const Tensor entered =
      select(equal(x, reduce(Op, x, {axis})), position, select(equal(x, x), loser, position));
  return drop_unless_kept(call, cast(reduce(pick, entered, {axis}), DType::I64), {axis});
}

template <ScalarOp Op>
Tensor cumulative(Call& call) {
  const int axis = normal_axis(call.size(1).pin(), call[0].rank());
  const Tensor x = widen(call[0]);
  const ir::Scan scan{axis, call.node().flag("exclusive"), Op, call.node().flag("reverse")};
  return call.builder().add(scan, {x}, x.type(), x.shape());
}

}  // namespace

Operators reduction_operators() {
  return {
      reduction<fold<ScalarOp::Add>>("ReduceSum"),
      reduction<fold<ScalarOp::Mul>>("ReduceProd"),
      reduction<ir::mean>("ReduceMean"),
      reduction<fold<ScalarOp::Min>>("ReduceMin"),
      reduction<fold<ScalarOp::Max>>("ReduceMax"),
      reduction<l1_norm>("ReduceL1"),
      reduction<l2_norm>("ReduceL2"),
      reduction<sum_of_squares>("ReduceSumSquare"),
      reduction<log_sum>("ReduceLogSum"),
      reduction<log_sum_exp>("ReduceLogSumExp"),
      {"ArgMin", position_of_extreme<ScalarOp::Min>, {"axis", "keepdims", "select_last_index"}},
      {"ArgMax", position_of_extreme<ScalarOp::Max>, {"axis", "keepdims", "select_last_index"}},
      {"CumSum", cumulative<ScalarOp::Add>, {"exclusive", "reverse"}, {1}},
      {"CumProd", cumulative<ScalarOp::Mul>, {"exclusive", "reverse"}, {1}},
  };
}

}  // namespace strobe::onnx

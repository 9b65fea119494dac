// Operators that slide a window over the spatial axes: convolution and pooling.

#include <algorithm>
#include <span>

#include "onnx/geometry.h"

namespace strobe::onnx {
namespace {

Tensor lower_conv(Call& x) {
  const Tensor result = convolve_as_node(x, x[0], x[1]);
  return x.has(2) ? with_channel_bias(result, x[2]) : result;
}

// Padded with what `op` ignores.
Tensor windows_for(ScalarOp op, Tensor x, const Geometry& geometry) {
  const Tensor fill = x.builder().literal(x.type(), neutral_element(op, x.type()));
  return sliding_windows(x, geometry.windows, geometry.positions, geometry.taps, fill);
}

Tensor pool_at_once(ScalarOp op, Tensor x, const Geometry& geometry) {
  const Tensor windows = windows_for(op, x, geometry);
  const std::vector<int> taps = ir::axis_range(x.rank(), windows.rank());
  return squeeze(reduce(op, windows, taps), taps);
}

// Windows that overlap much are cheaper one axis at a time.
Tensor pool(ScalarOp op, Tensor x, const Geometry& geometry) {
  constexpr int64_t kMinOverlap = 4;
  const size_t count = geometry.windows.size();
  for (size_t axis = 0; axis < count; ++axis) {
    if (geometry.taps[axis].sample() / kMinOverlap < geometry.windows[axis].stride ||
        geometry.positions[axis].is(1)) {
      return pool_at_once(op, x, geometry);
    }
  }
  for (size_t axis = 0; axis < count; ++axis) {
    Geometry line{.windows = std::vector<ir::Window>(count),
                  .taps = Shape(count, 1),
                  .positions = {x.shape().begin() + 2, x.shape().end()}};
    line.windows[axis] = geometry.windows[axis];
    line.taps[axis] = geometry.taps[axis];
    line.positions[axis] = geometry.positions[axis];
    x = pool_at_once(op, x, line);
  }
  return x;
}

// A row-major position in `shape`, as one that counts the spatial axes in reverse.
Tensor in_column_major(Tensor position, const Shape& shape) {
  const auto scalar = [&](Size size) { return position.builder().iota({size}); };
  Tensor within = like(position, 0);
  for (size_t axis = shape.size(); axis-- > 2;) {
    within = within * scalar(shape[axis]) + binary(ScalarOp::Rem, position, scalar(shape[axis]));
    position = position / scalar(shape[axis]);
  }
  return position * scalar(element_count(std::span(shape).subspan(2))) + within;
}

Tensor max_pool(Call& call) {
  const Tensor x = call[0];
  const Geometry geometry = geometry_of(call, call.sizes("kernel_shape"));
  if (!call.has_output(1)) return pool(ScalarOp::Max, x, geometry);

  const Tensor windows = windows_for(ScalarOp::Max, x, geometry);
  const std::vector<int> taps = ir::axis_range(x.rank(), windows.rank());
  const Tensor peak = reduce(ScalarOp::Max, windows, taps);
  const Tensor positions = windows_for(
      ScalarOp::Min, call.builder().iota(row_major_address(x.shape()), x.shape()), geometry);
  const Tensor wins = equal(windows, peak) | !equal(windows, windows);
  const Tensor loser = call.builder().literal(DType::I64, highest(DType::I64));
  const Tensor first = squeeze(reduce(ScalarOp::Min, select(wins, positions, loser), taps), taps);
  call.set(1, call.node().flag("storage_order") ? in_column_major(first, x.shape()) : first);
  return squeeze(peak, taps);
}

// The p-th root of what `total` makes of the p-th powers of the input's magnitudes.
template <typename Total>
Tensor lp_norm(Call& call, Total total) {
  const int64_t p = call.node().integer("p", 2);
  require(p > 0, "p is {} and must be positive", p);
  const Tensor x = widen(call[0]);
  if (p <= 2) return p == 1 ? total(abs(x)) : sqrt(total(x * x));
  const auto power = static_cast<double>(p);
  return binary(ScalarOp::Pow, total(binary(ScalarOp::Pow, abs(x), power)), 1 / power);
}

Tensor lp_pool(Call& call) {
  const Geometry geometry = geometry_of(call, call.sizes("kernel_shape"));
  return lp_norm(call, [&](Tensor x) { return pool(ScalarOp::Add, x, geometry); });
}

Tensor average_pool(Call& x) {
  Geometry geometry = geometry_of(x, x.sizes("kernel_shape"));
  const Tensor total = pool(ScalarOp::Add, widen(x[0]), geometry);
  // The divisor is the same pool over ones, which cover the padding only if it counts.
  Shape counted = x[0].shape();
  counted[0] = counted[1] = 1;
  if (x.node().flag("count_include_pad")) {
    std::ranges::copy(geometry.padded, counted.begin() + 2);
    for (ir::Window& window : geometry.windows) window.pad_before = 0;
  }
  return total / pool(ScalarOp::Add, x.builder().number(total.type(), 1, counted), geometry);
}

std::vector<int> spatial_axes(Call& x) { return ir::axis_range(2, x[0].rank()); }

Tensor global_lp_pool(Call& call) {
  return lp_norm(call, [&](Tensor x) { return sum(x, spatial_axes(call)); });
}

}  // namespace

Operators window_operators() {
  return {
      {"Conv", lower_conv, {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}},
      {"MaxPool",
       max_pool,
       {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "storage_order", "strides"}},
      {"LpPool",
       lp_pool,
       {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "p", "pads", "strides"}},
      {"GlobalLpPool", global_lp_pool, {"p"}},
      {"AveragePool",
       average_pool,
       {"auto_pad", "ceil_mode", "count_include_pad", "dilations", "kernel_shape", "pads",
        "strides"}},
      {"GlobalMaxPool", [](Call& x) { return reduce(ScalarOp::Max, x[0], spatial_axes(x)); }},
      {"GlobalAveragePool", [](Call& x) { return mean(x[0], spatial_axes(x)); }},
  };
}

}  // namespace strobe::onnx

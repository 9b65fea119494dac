// Operators that rearrange elements by a rule known while planning.

#include <algorithm>
#include <limits>
#include <span>

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

Tensor lower_reshape(Call& x) {
  Shape shape = x.sizes(1);
  int inferred = kAbsent;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 0) continue;
    if (shape[axis] == -1 && inferred == kAbsent) {
      inferred = axis;
      shape[axis] = 1;
    } else if (shape[axis] == 0 && !x.node().flag("allowzero") && axis < x[0].rank()) {
      shape[axis] = x[0].extent(axis);
    }
  }
  const Size have = element_count(x[0].shape());
  const Size rest = element_count(shape);
  if (inferred != kAbsent && rest > 0) shape[inferred] = floor_div(have, rest);
  require(element_count(shape) == have, "a tensor of shape {} cannot be reshaped to {}",
          describe(x[0].shape()), describe(x.sizes(1)));
  return reshape(x[0], shape);
}

Tensor flatten(Call& x) {
  const int64_t given = x.node().integer("axis", 1);
  const size_t axis = given == x[0].rank() ? given : normal_axis(given, x[0].rank());
  const std::span shape(x[0].shape());
  return reshape(x[0], {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

Tensor lower_squeeze(Call& x) {
  std::vector<int> axes = distinct_axes(x.sizes("axes", 1), x[0].rank());
  if (axes.empty()) {
    axes = ir::axis_range(0, x[0].rank());
    std::erase_if(axes, [&](int axis) { return !x[0].extent(axis).is(1); });
  }
  return squeeze(x[0], axes);
}

Tensor unsqueeze(Call& x) {
  const std::vector<Size> given = x.sizes("axes", 1);
  std::vector<int> axes = normal_axes(given, x[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = x[0].shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x[0], shape);
}

Tensor lower_transpose(Call& x) {
  std::vector<int> order = normal_axes(x.sizes("perm"), x[0].rank());
  if (order.empty()) {
    order = ir::axis_range(0, x[0].rank());
    std::ranges::reverse(order);
  }
  require(std::ssize(order) == x[0].rank(), "perm has {} axes but the input has {}", order.size(),
          x[0].rank());
  return transpose(x[0], order);
}

Size clamp(Size value, Size low, Size high) {
  if (value > high) value = high;
  return value < low ? low : value;
}

Tensor slice_axis(Tensor x, int axis, Size start, Size end, Size step) {
  const Size extent = x.extent(axis);
  require(step != 0, "a step is 0");
  if (extent.is(0)) return x;
  // As in ORT, the largest integer stands for "to the end" in either direction.
  if (step < 0 &&
      (end == std::numeric_limits<int64_t>::max() || end == std::numeric_limits<int32_t>::max())) {
    end = -extent - 1;
  }
  // Exporters write the ends of int64, to which nothing can be added. No extent comes near this.
  constexpr int64_t kFarthest = int64_t{1} << 60;
  for (Size* given : {&start, &end, &step}) *given = clamp(*given, -kFarthest, kFarthest);
  if (start < 0) start = start + extent;
  if (end < 0) end = end + extent;
  const bool forward = step > 0;
  start = clamp(start, 0, forward ? extent : extent - 1);
  end = forward ? clamp(end, 0, extent) : clamp(end, -1, extent - 1);
  const Size count = forward ? ceil_div(end - start, step) : ceil_div(start - end, -step);
  return slice(x, axis, start, count < 0 ? 0 : count, step);
}

Tensor lower_slice(Call& x) {
  const std::vector<Size> starts = x.sizes("starts", 1);
  const std::vector<Size> ends = x.sizes("ends", 2);
  std::vector<int> axes = normal_axes(x.sizes("axes", 3), x[0].rank());
  if (axes.empty()) axes = ir::axis_range(0, std::min<int>(std::ssize(starts), x[0].rank()));
  const std::vector<Size> steps = x.has(4) ? x.sizes(4) : std::vector<Size>(starts.size(), 1);
  require(axes.size() == starts.size() && axes.size() == ends.size() && axes.size() == steps.size(),
          "starts, ends, axes and steps differ in length");
  Tensor result = x[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    result = slice_axis(result, axes[i], starts[i], ends[i], steps[i]);
  }
  return result;
}

Tensor split(Call& x) {
  const int axis = normal_axis(x.node().integer("axis"), x[0].rank());
  const Size extent = x[0].extent(axis);
  const auto count = std::ssize(x.node().outputs);
  std::vector<Size> lengths = x.sizes("split", 1);
  if (lengths.empty()) {
    lengths.assign(count, ceil_div(extent, count));
    if (x.node().version >= 18) lengths.back() = extent - lengths[0] * (count - 1);
  }
  Size total = 0;
  for (const Size length : lengths) total = total + length;
  require(std::ssize(lengths) == count && total == extent,
          "an axis of {} cannot be split into {} outputs of lengths {}", extent.sample(), count,
          describe(lengths));
  Size start = lengths[0];
  for (int output = 1; output < count; ++output) {
    x.set(output, slice(x[0], axis, start, lengths[output]));
    start = start + lengths[output];
  }
  return slice(x[0], axis, 0, lengths[0]);
}

Tensor tile(Call& x) {
  const std::vector<Size>& repeats = x.sizes(1);
  require(std::ssize(repeats) == x[0].rank(), "repeats {} does not match the shape {}",
          describe(repeats), describe(x[0].shape()));
  Shape repeated;
  Shape result;
  IndexMap map;
  for (int axis = 0; axis < x[0].rank(); ++axis) {
    repeated.insert(repeated.end(), {repeats[axis], x[0].extent(axis)});
    result.push_back(repeats[axis] * x[0].extent(axis));
    map.push_back(Affine::of_axis(2 * axis + 1));
  }
  return reshape(view(x[0], map, repeated), result);
}

struct Blocks {
  Size batch, channels, height, width;
  Size side;
  bool depth_first;
};

Blocks blocks_of(Call& x) {
  const int64_t side = x.node().integer("blocksize");
  require(x[0].rank() == 4 && side > 0, "needs rank 4 and a positive blocksize, not {} and {}",
          x[0].rank(), side);
  const Shape& shape = x[0].shape();
  return {shape[0], shape[1], shape[2], shape[3], side, x.node().text("mode", "DCR") == "DCR"};
}

Tensor depth_to_space(Call& x) {
  const auto [n, depth, h, w, side, depth_first] = blocks_of(x);
  const Size c = floor_div(depth, side * side);
  const Tensor moved = depth_first
                           ? transpose(reshape(x[0], {n, side, side, c, h, w}), {0, 3, 4, 1, 5, 2})
                           : transpose(reshape(x[0], {n, c, side, side, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(moved, {n, c, h * side, w * side});
}

Tensor space_to_depth(Call& x) {
  const auto [n, c, height, width, side, depth_first] = blocks_of(x);
  const Size h = floor_div(height, side);
  const Size w = floor_div(width, side);
  const Tensor blocks = reshape(x[0], {n, c, h, side, w, side});
  const Tensor moved =
      depth_first ? transpose(blocks, {0, 3, 5, 1, 2, 4}) : transpose(blocks, {0, 1, 3, 5, 2, 4});
  return reshape(moved, {n, c * side * side, h, w});
}

Tensor expand(Call& x) {
  return broadcast(x[0], broadcast_shape(x[0].shape(), ir::specialise(x.sizes(1))));
}

// As in ORT, an input that adds nothing need not fit the others. Exporters start a cache so.
Tensor lower_concat(Call& x) {
  std::vector<Tensor> parts = x.inputs();
  const auto filled = std::ranges::find(parts, false, &Tensor::is_empty);
  const Tensor pattern = filled != parts.end() ? *filled : x[0];
  const int axis = normal_axis(x.node().integer("axis", 1), pattern.rank());
  std::erase_if(parts, [&](Tensor part) {
    return part.id() != pattern.id() && part.rank() == pattern.rank() && part.extent(axis).is(0);
  });
  return concat(parts, axis);
}

}  // namespace

Operators movement_operators() {
  return {
      {"Reshape", lower_reshape, {"allowzero"}, {1}, Folds::Integers},
      {"Flatten", flatten, {"axis"}, {}, Folds::Integers},
      {"Squeeze", lower_squeeze, {"axes"}, {1}, Folds::Integers},
      {"Unsqueeze", unsqueeze, {"axes"}, {1}, Folds::Integers},
      {"Transpose", lower_transpose, {"perm"}, {}, Folds::Integers},
      {"Expand", expand, {}, {1}, Folds::Integers},
      {"Slice", lower_slice, {"starts", "ends", "axes"}, {1, 2, 3, 4}, Folds::Integers},
      {"Split", split, {"axis", "split", "num_outputs"}, {1}, Folds::Integers},
      {"Concat", lower_concat, {"axis"}, {}, Folds::Integers},
      {"Tile", tile, {}, {1}, Folds::Integers},
      {"DepthToSpace", depth_to_space, {"blocksize", "mode"}},
      {"SpaceToDepth", space_to_depth, {"blocksize", "mode"}},
  };
}

}  // namespace strobe::onnx

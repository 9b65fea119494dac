// Operators that pick elements by computed indices.

#include "ir/routines.h"
#include "onnx/call.h"

namespace strobe::onnx {
namespace {

Tensor lower_gather(Call& x) {
  return take(x[0], x[1], normal_axis(x.node().integer("axis"), x[0].rank()));
}

Tensor gather_elements(Call& x) {
  const int axis = normal_axis(x.node().integer("axis"), x[0].rank());
  bool fits = x[1].rank() == x[0].rank();
  for (int i = 0; fits && i < x[0].rank(); ++i) {
    fits = i == axis || x[1].extent(i) <= x[0].extent(i);
  }
  require(fits, "indices of shape {} do not fit data of shape {}", describe(x[1].shape()),
          describe(x[0].shape()));
  IndexMap source = identity_map(x[1].shape());
  source[axis] = {};
  return gather(x[0], source, x[1].shape(), {axis}, {cast(x[1], DType::I64)});
}

Tensor gather_nd(Call& x) {
  const int last = x[1].rank() - 1;
  const int64_t batch = x.node().integer("batch_dims");
  const int64_t count = last < 0 ? 0 : x[1].extent(last).pin();
  bool fits = batch >= 0 && batch <= last && count > 0 && batch + count <= x[0].rank();
  for (int i = 0; fits && i < batch; ++i) fits = x[0].extent(i) == x[1].extent(i);
  require(fits, "indices of shape {} do not fit data of shape {} with {} batch axes",
          describe(x[1].shape()), describe(x[0].shape()), batch);

  const std::vector<int> axes =
      ir::axis_range(static_cast<int>(batch), static_cast<int>(batch + count));
  Shape shape(x[1].shape().begin(), x[1].shape().end() - 1);
  IndexMap position = identity_map(shape);
  IndexMap source(position.begin(), position.begin() + batch);
  source.resize(batch + count);
  for (int axis = axes.back() + 1; axis < x[0].rank(); ++axis) {
    source.push_back(Affine::of_axis(static_cast<int>(shape.size())));
    shape.push_back(x[0].extent(axis));
  }
  position.emplace_back();
  const Tensor wide = cast(x[1], DType::I64);
  std::vector<Tensor> indices;
  for (int64_t k = 0; k < count; ++k) {
    position.back().offset = k;
    indices.push_back(view(wide, position, shape));
  }
  return gather(x[0], source, shape, axes, indices);
}

// For each position of an axis that is padded with its own elements, the one that it repeats.
Tensor repeated_positions(ir::Builder& builder, Size before, Size extent, Size after,
                          const std::string& mode) {
  require(!extent.is(0), "an empty axis can be padded only in constant mode");
  const auto scalar = [&](Size size) { return builder.iota({size}); };
  const Tensor i = builder.iota(Affine::of_axis(0, 1, -before), {before + extent + after});
  if (mode == "edge" || extent.is(1)) return minimum(maximum(i, 0), scalar(extent - 1));
  // A negative remainder counts from the end, which is what wrapping means.
  if (mode == "wrap") return binary(ScalarOp::Rem, i, scalar(extent));
  const Tensor period = scalar((extent - 1) * 2);
  const Tensor phase = binary(ScalarOp::Rem, abs(i), period);
  return minimum(phase, period - phase);
}

// One gather for all axes.
Tensor extend(Tensor x, const std::vector<Size>& pads, const Shape& shape,
              const std::string& mode) {
  std::vector<int> axes;
  std::vector<Tensor> indices;
  IndexMap map = identity_map(shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Size before = pads[axis];
    Size after = shape[axis] - x.extent(axis) - before;
    if (before.is(0) && after.is(0)) continue;
    // Negative amounts crop first, so that the new edge is what gets repeated.
    const Size start = before < 0 ? -before : 0;
    x = slice(x, axis, start, x.extent(axis) - start + (after < 0 ? after : 0));
    if (before < 0) before = 0;
    if (after < 0) after = 0;
    if (before + after == 0) continue;
    map[axis] = {};
    axes.push_back(axis);
    indices.push_back(along_axis(
        repeated_positions(x.builder(), before, x.extent(axis), after, mode), axis, x.rank()));
  }
  return axes.empty() ? x : gather(x, map, shape, axes, indices);
}

Tensor lower_pad(Call& x) {
  const std::vector<Size> pads = x.sizes("pads", 1);
  const std::vector<int> axes =
      x.has(3) ? normal_axes(x.sizes(3), x[0].rank()) : ir::axis_range(0, x[0].rank());
  require(pads.size() == 2 * axes.size(), "pads {} must hold two amounts for each of {} axes",
          describe(pads), axes.size());
  const std::string mode = x.node().text("mode", "constant");
  Shape shape = x[0].shape();
  std::vector<Size> before(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size after = pads[axes.size() + i];
    before[axes[i]] = pads[i];
    shape[axes[i]] = shape[axes[i]] + pads[i] + after;
  }
  if (mode != "constant") return extend(x[0], before, ir::specialise(shape), mode);
  const Tensor fill = x.has(2) ? reshape(x[2], {}) : like(x[0], x.node().real("value", 0));
  return pad(x[0], before, shape, fill);
}

Tensor center_crop_pad(Call& x) {
  std::vector<int> axes = normal_axes(x.sizes("axes"), x[0].rank());
  if (axes.empty()) axes = ir::axis_range(0, x[0].rank());
  const std::vector<Size>& wanted = x.sizes(1);
  require(wanted.size() == axes.size(), "shape {} must hold an extent for each of {} axes",
          describe(wanted), axes.size());
  Shape shape = x[0].shape();
  std::vector<Size> before(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size growth = wanted[i] - shape[axes[i]];
    before[axes[i]] = growth < 0 ? ceil_div(growth, 2) : floor_div(growth, 2);
    shape[axes[i]] = wanted[i];
  }
  return pad(x[0], before, shape, like(x[0], 0));
}

Tensor reverse_sequence(Call& x) {
  const int rank = x[0].rank();
  require_rank(x[0], "the input", 2, kAnyCount);
  const int time = normal_axis(x.node().integer("time_axis"), rank);
  const int batch = normal_axis(x.node().integer("batch_axis", 1), rank);
  require(time != batch && x[1].shape() == Shape{x[0].extent(batch)},
          "sequence_lens of shape {} does not fit the input {} with batch_axis {} and time_axis {}",
          describe(x[1].shape()), describe(x[0].shape()), batch, time);
  const Tensor length =
      along_axis(check_range(x[1], 0, x[0].extent(time), "the length"), batch, rank);
  const Tensor step = indices_along(x.builder(), x[0].extent(time), time, rank);
  IndexMap source = identity_map(x[0].shape());
  source[time] = {};
  return gather(x[0], source, x[0].shape(), {time},
                {select(less(step, length), length - 1 - step, step)});
}

std::string refuse_pad_mode(const Model&, const Node& node) {
  return unless_one_of(node, "mode", {"constant", "edge", "reflect", "wrap"});
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", lower_gather, {"axis"}, {}, Folds::Integers},
      {"GatherElements", gather_elements, {"axis"}},
      {"GatherND", gather_nd, {"batch_dims"}},
      {"Pad",
       lower_pad,
       {"mode", "pads", "value"},
       {1, 3},
       Folds::Never,
       refuse_pad_mode,
       "an unknown mode"},
      {"CenterCropPad", center_crop_pad, {"axes"}, {1}},
      {"ReverseSequence", reverse_sequence, {"batch_axis", "time_axis"}},
  };
}

}  // namespace strobe::onnx

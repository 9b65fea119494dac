// Operators that read their input at coordinates which are themselves data.

#include "onnx/compose.h"
#include "onnx/geometry.h"
#include "onnx/interpolation.h"

namespace strobe::onnx {
namespace {

Tensor with_leading_axes(Tensor x, int count) {
  for (int i = 0; i < count; ++i) x = insert_axis(x, 0);
  return x;
}

// The sum over the taps. They are the first axes of the weights, which `map` counts but `shape`
// lacks: so the weights and indices of one tap lie together, and are computed in whole vectors.
Tensor sample(Tensor x, const IndexMap& map, Shape shape, const std::vector<Taps>& taps) {
  const int count = static_cast<int>(taps.size());
  for (int i = 0; i < count; ++i) shape.insert(shape.begin() + i, taps[i].weight.extent(i));
  const std::vector<int> summed = ir::axis_range(0, count);
  return squeeze(sum(weighted_elements(x, map, shape, taps), summed), summed);
}

// A position mirrored into the axis: about its end elements if `aligned`, or else about their
// edges.
Tensor reflect(Tensor position, Size extent, bool aligned) {
  const auto number = [&](Size size) { return size_as(position.builder(), size, position.type()); };
  if (extent.is(1)) return position;
  const Tensor period = number((aligned ? extent - 1 : extent) * 2);
  const Tensor distance = aligned ? abs(position) : abs(position + 0.5) - 0.5;
  const Tensor phase = binary(ScalarOp::Rem, distance, period);
  return minimum(phase, (aligned ? period : period - 1) - phase);
}

Taps grid_taps(const Node& node, Tensor place, Size extent, int tap_axis) {
  const std::string mode = node.text("mode", "linear");
  // Working out the coordinate for each tap costs less than storing it.
  Shape shape = place.shape();
  shape[tap_axis] = mode == "nearest" ? 1 : mode.ends_with("cubic") ? 4 : 2;
  place = broadcast(place, shape);
  const bool aligned = node.flag("align_corners");
  const Tensor length = size_as(place.builder(), aligned ? extent - 1 : extent, place.type());
  const Tensor at = aligned ? (place + 1) * 0.5 * length : ((place + 1) * length - 1) * 0.5;
  constexpr double kCubicA = -0.75;
  Taps taps = mode == "nearest"         ? Taps{round_even(at), broadcast(like(at, 1), at.shape())}
              : mode.ends_with("cubic") ? taps_around(at, tap_axis, kCubicA)
                                        : taps_around(at, tap_axis);
  const std::string padding = node.text("padding_mode", "zeros");
  if (padding == "reflection") taps.position = reflect(taps.position, extent, aligned);
  return padding == "zeros" ? without_outside(taps, extent) : taps;
}

Tensor grid_sample(Call& call) {
  const Tensor x = call[0];
  const int rank = x.rank();
  const int count = rank - 2;
  require(count > 0 && call[1].rank() == rank && call[1].extent(0) == x.extent(0) &&
              call[1].extent(rank - 1) == count,
          "a grid of shape {} does not fit an input of shape {}", describe(call[1].shape()),
          describe(x.shape()));
  // [batch, a coordinate for each axis from the last, space...].
  Tensor grid = move_axis(widen(call[1]), rank - 1, 1);
  Shape shape = grid.shape();
  shape[1] = x.extent(1);
  grid = with_leading_axes(x.type() == DType::F64 ? cast(grid, DType::F64) : grid, count);
  std::vector<Taps> taps;
  taps.reserve(count);
  for (int i = 0; i < count; ++i) {
    const Tensor place = slice(grid, count + 1, count - 1 - i, 1);
    // Twice, so that the kernels of the positions and of the weights store nothing for each other.
    const auto own_taps = [&] { return grid_taps(call.node(), place, x.extent(2 + i), i); };
    taps.push_back(own_taps());
    if (!taps.back().position.extent(i).is(1)) taps.back().weight = own_taps().weight;
  }
  return sample(x, {Affine::of_axis(count), Affine::of_axis(count + 1)}, shape, taps);
}

std::string refuse_grid_sample(const Model& model, const Node& node) {
  if (!is_float(model.values[node.input(0)].type.value_or(DType::F32))) {
    return "only floats can be sampled; cast the input to float first";
  }
  const std::string reason =
      unless_one_of(node, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  return !reason.empty() ? reason
                         : unless_one_of(node, "padding_mode", {"zeros", "border", "reflection"});
}

Tensor affine_grid(Call& x) {
  const Shape size = ir::specialise(x.sizes(1));
  const int count = static_cast<int>(size.size()) - 2;
  require(count >= 2 && x[0].shape() == Shape{size[0], count, count + 1},
          "theta of shape {} does not fit the size {}", describe(x[0].shape()), describe(size));
  const Tensor theta = widen(x[0]);
  Shape shape(size.begin() + 1, size.end());
  shape[0] = size[0];
  shape.emplace_back(count);
  const auto column = [&](int index) {
    return view(theta, {Affine::of_axis(0), Affine::of_axis(count + 1), Affine{index}}, shape);
  };
  Tensor result = column(count);
  for (int i = 0; i < count; ++i) {
    const Size extent = size[2 + i];
    const Size steps = x.node().flag("align_corners") ? extent - 1 : extent;
    const Tensor doubled =
        cast(indices_along(x.builder(), extent, 1 + i, count + 2), theta.type()) * 2;
    const Tensor place = (x.node().flag("align_corners") ? doubled : doubled + 1) /
                             size_as(x.builder(), larger(steps, 1), theta.type()) -
                         1;
    result = result + column(count - 1 - i) * place;
  }
  return result;
}

// The input at each tap's shifted place, as [batch, offset groups, channels, taps...,
// positions...].
Tensor deformed_columns(Call& call, const Geometry& geometry, int64_t groups) {
  const Tensor x = call[0];
  const int count = static_cast<int>(geometry.taps.size());
  const Size members = floor_div(x.extent(1), groups);
  Shape shape{x.extent(0), groups, 1};
  shape.insert(shape.end(), geometry.taps.begin(), geometry.taps.end());
  shape.insert(shape.end(), geometry.positions.begin(), geometry.positions.end());
  // An input with `each` numbers for each offset group, tap and position.
  const auto per_tap = [&](int input, std::string_view name, int each) {
    Shape wanted{x.extent(0), element_count(geometry.taps) * groups * each};
    wanted.insert(wanted.end(), geometry.positions.begin(), geometry.positions.end());
    require_shape(call[input], wanted, name);
    Shape split = shape;
    split.insert(split.begin() + 3 + count, each);
    return move_axis(reshape(widen(call[input]), split), 3 + count, 0);
  };
  const Tensor offsets = per_tap(2, "offset", count);
  std::vector<Taps> taps;
  for (int i = 0; i < count; ++i) {
    const ir::Window& window = geometry.windows[i];
    const Affine regular = Affine::of_axis(3 + i, window.dilation) +
                           Affine::of_axis(3 + count + i, window.stride, -window.pad_before);
    const Tensor at = cast(call.builder().iota(regular, shape), offsets.type()) +
                      squeeze(slice(offsets, 0, i, 1), {0});
    taps.push_back(without_outside(taps_around(with_leading_axes(at, count), i), x.extent(2 + i)));
  }
  if (call.has(4)) {
    taps[0].weight = taps[0].weight * with_leading_axes(squeeze(per_tap(4, "mask", 1), {0}), count);
  }
  shape[2] = members;
  const Affine channel = Affine::of_axis(count + 1, members) + Affine::of_axis(count + 2);
  return sample(x, {Affine::of_axis(count), channel}, shape, taps);
}

Tensor deformable_convolution(Call& x) {
  const Geometry geometry = geometry_of(x, taps_of(x, x[1]));
  const int64_t groups = x.node().integer("group", 1);
  const int64_t offset_groups = x.node().integer("offset_group", 1);
  const auto divides = [](int64_t parts, Size whole) {
    return parts > 0 && floor_div(whole, parts) * parts == whole;
  };
  const Size outputs = x[1].extent(0);
  require(divides(groups, outputs) && divides(offset_groups, x[0].extent(1)) &&
              x[0].extent(1) == x[1].extent(1) * groups,
          "the channels of input {} and weights {} do not fit {} group(s) and {} offset group(s)",
          describe(x[0].shape()), describe(x[1].shape()), groups, offset_groups);
  const Size batch = x[0].extent(0);
  const Size depth = x[1].extent(1) * element_count(geometry.taps);
  const Tensor columns = reshape(narrow(deformed_columns(x, geometry, offset_groups), x[0].type()),
                                 {batch, groups, depth, element_count(geometry.positions)});
  const Tensor filters = reshape(x[1], {groups, floor_div(outputs, groups), depth});
  Shape shape{batch, outputs};
  shape.insert(shape.end(), geometry.positions.begin(), geometry.positions.end());
  const Tensor result = reshape(matmul(filters, columns), shape);
  return x.has(3) ? with_channel_bias(result, x[3]) : result;
}

}  // namespace

Operators sampling_operators() {
  return {
      {.name = "GridSample",
       .lower = grid_sample,
       .attributes = {"align_corners", "mode", "padding_mode"},
       .refuse = refuse_grid_sample,
       .declines = "an input that is not of floats; an unknown mode"},
      {"AffineGrid", affine_grid, {"align_corners"}, {1}},
      {"DeformConv",
       deformable_convolution,
       {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"}},
  };
}

}  // namespace strobe::onnx

// Operators that spread each input pixel over a window of the output: ConvTranspose and Col2Im.
// Pixel i and tap k land on i * stride + k * dilation. Written as q * stride + r, that position has
// a phase r, which only every stride-th tap reaches, so no product with a zero need be computed.

#include <algorithm>

#include "onnx/compose.h"
#include "onnx/geometry.h"

namespace strobe::onnx {
namespace {

// One spatial axis. The result is `extent` positions from `before` on.
struct Spread {
  Size pixels, taps;
  int64_t stride, dilation;
  Size before, extent;

  Size reach() const { return (taps - 1) * dilation + 1; }
  // The values of q that cover both the pixels and the result.
  Size rounds() const { return larger(ceil_div(before + extent, stride), pixels); }
};
using Spreads = std::vector<Spread>;

// With the pads as `before`, and as `extent` for now the sum of both pads.
Spreads spreads_of(const Node& node, const Shape& taps) {
  const size_t count = taps.size();
  const std::vector<int64_t> strides = node.integers("strides", std::vector<int64_t>(count, 1));
  const std::vector<int64_t> dilations = node.integers("dilations", std::vector<int64_t>(count, 1));
  const std::vector<int64_t> pads = node.integers("pads", std::vector<int64_t>(2 * count));
  require(
      count > 0 && strides.size() == count && dilations.size() == count && pads.size() == 2 * count,
      "strides, dilations and pads do not fit the window {}", describe(taps));
  Spreads axes;
  for (size_t i = 0; i < count; ++i) {
    require(strides[i] > 0 && dilations[i] > 0 && taps[i] > 0 &&
                std::min(pads[i], pads[count + i]) >= 0,
            "the window, strides and dilations must be positive, and no pad negative");
    axes.push_back(
        {0, taps[i].pin(), strides[i], dilations[i], pads[i], Size(pads[i]) + pads[count + i]});
  }
  return axes;
}

// [batch, (q, r) for each axis, channels...] as [batch, channels, space...]. The channels stay last
// in memory, where the next convolution wants them.
Tensor interleave(Tensor phases, const Spreads& axes, Size channels) {
  Shape shape{phases.extent(0)};
  for (int i = 0; i < std::ssize(axes); ++i)
    shape.push_back(phases.extent(1 + 2 * i) * axes[i].stride);
  shape.push_back(channels);
  Tensor result = reshape(phases, shape);
  for (int i = 0; i < std::ssize(axes); ++i)
    result = slice(result, 1 + i, axes[i].before, axes[i].extent);
  return move_axis(result, result.rank() - 1, 1);
}

// Zeros between the taps, in place of a dilation.
Tensor dilate(Tensor x, int axis, int64_t dilation) {
  const Tensor single = insert_axis(x, axis + 1);
  Shape spaced = single.shape();
  spaced[axis + 1] = dilation;
  Shape joined = x.shape();
  joined[axis] = joined[axis] * dilation;
  return reshape(pad(single, std::vector<Size>(spaced.size()), spaced, like(x, 0)), joined);
}

// Sums [batch, groups, channels, taps..., pixels...] into [batch, groups * channels, space...].
Tensor overlap_add(Tensor pieces, const Spreads& axes) {
  const int count = static_cast<int>(axes.size());
  const int first_sum = 2 * count + 3;
  Shape shape(first_sum + count);
  IndexMap map(pieces.rank());
  for (const auto& [from, to] : {std::pair{0, 0}, {1, first_sum - 2}, {2, first_sum - 1}}) {
    shape[to] = pieces.extent(from);
    map[from] = Affine::of_axis(to);
  }
  std::vector<int> checked;
  for (int i = 0; i < count; ++i) {
    const Spread& axis = axes[i];
    const bool has_phases = axis.stride > 1;
    if (has_phases && axis.dilation > 1) pieces = dilate(pieces, 3 + i, axis.dilation);
    const Size summed = has_phases ? ceil_div(axis.reach(), axis.stride) : axis.taps;
    shape[1 + 2 * i] = axis.rounds();
    shape[2 + 2 * i] = axis.stride;
    shape[first_sum + i] = summed;
    map[3 + i] = Affine::of_axis(2 + 2 * i) + Affine::of_axis(first_sum + i, axis.stride);
    map[3 + count + i] = Affine::of_axis(1 + 2 * i) +
                         Affine::of_axis(first_sum + i, has_phases ? -1 : -axis.dilation);
    if (summed * axis.stride > pieces.extent(3 + i)) checked.push_back(3 + i);
    checked.push_back(3 + count + i);
  }
  const Tensor terms = checked_view(pieces, map, shape, checked, like(pieces, 0));
  const std::vector<int> sums = ir::axis_range(first_sum, terms.rank());
  return interleave(squeeze(sum(terms, sums), sums), axes, pieces.extent(1) * pieces.extent(2));
}

// For any window: each pixel times each tap by a matrix product, then the overlaps summed.
Tensor by_matmul(Tensor x, Tensor filters, const Spreads& axes, int64_t groups) {
  const int count = static_cast<int>(axes.size());
  const Size batch = x.extent(0);
  const Size depth = floor_div(x.extent(1), groups);
  const Size outputs = filters.extent(1);
  Shape shape{batch, groups};
  for (const Spread& axis : axes) shape.push_back(axis.pixels);
  const Size pixels = element_count(Shape(shape.begin() + 2, shape.end()));
  for (const Spread& axis : axes) shape.push_back(axis.taps);
  const Size taps = element_count(Shape(shape.end() - count, shape.end()));
  shape.push_back(outputs);

  const Tensor rows =
      move_axis(reshape(move_axis(x, 1, count + 1), {batch, pixels, groups, depth}), 2, 1);
  const Tensor columns = reshape(move_axis(filters, 1, count + 1), {groups, depth, taps * outputs});
  Tensor pieces = reshape(matmul(rows, columns), shape);
  for (int i = 0; i < count; ++i) pieces = move_axis(pieces, 2 + count + i, 2 + i);
  return overlap_add(move_axis(pieces, pieces.rank() - 1, 2), axes);
}

// With one channel to a group nothing is summed over channels, so the products are made in the
// kernel that sums the overlaps.
Tensor by_channel(Tensor x, Tensor filters, const Spreads& axes) {
  const int count = static_cast<int>(axes.size());
  for (int i = 0; i <= count; ++i) x = insert_axis(x, 2);
  for (int i = 0; i < count; ++i) filters = insert_axis(filters, filters.rank());
  return overlap_add(x * filters, axes);
}

// Where the stride divides the window, as in vocoders: one convolution, with the phases as further
// output channels.
Tensor by_convolution(Call& call, const Spreads& axes, int64_t groups) {
  const Tensor x = call[0];
  const int count = static_cast<int>(axes.size());
  const Size depth = floor_div(x.extent(1), groups);
  const Size outputs = call[1].extent(1);
  // The filters as [groups, phases..., outputs, depth, taps in reverse...].
  Shape shape{groups};
  for (const Spread& axis : axes) shape.emplace_back(axis.stride);
  shape.push_back(outputs);
  const Shape channels = shape;
  shape.push_back(depth);
  Shape joined{element_count(channels), depth};
  IndexMap map{Affine::of_axis(0, depth) + Affine::of_axis(count + 2), Affine::of_axis(count + 1)};
  std::vector<ir::Window> windows;
  Shape positions;
  for (int i = 0; i < count; ++i) {
    const Spread& axis = axes[i];
    const Size taps = floor_div(axis.taps, axis.stride);
    shape.push_back(taps);
    joined.push_back(taps);
    map.push_back(Affine::of_axis(1 + i) +
                  Affine::of_axis(count + 3 + i, -axis.stride, axis.taps - axis.stride));
    windows.push_back({1, axis.dilation, (taps - 1) * axis.dilation});
    positions.push_back(axis.rounds());
  }
  Tensor result =
      convolve(x, reshape(view(call[1], map, shape), joined), windows, groups, positions);
  if (call.has(2)) {
    const IndexMap channel{Affine::of_axis(0, outputs) + Affine::of_axis(count + 1)};
    result = with_channel_bias(result, reshape(view(call[2], channel, channels), {joined[0]}));
  }
  Shape split{x.extent(0)};
  split.insert(split.end(), channels.begin(), channels.end());
  split.insert(split.end(), positions.begin(), positions.end());
  std::vector<int> order{0};
  for (int i = 0; i < count; ++i) order.insert(order.end(), {count + 3 + i, 2 + i});
  order.insert(order.end(), {1, count + 2});
  return interleave(transpose(reshape(result, split), order), axes, outputs * groups);
}

Spreads transposed_geometry(Call& x) {
  const Node& node = x.node();
  Spreads axes = spreads_of(node, taps_of(x, x[1]));
  const size_t count = axes.size();
  const std::vector<int64_t> more = node.integers("output_padding", std::vector<int64_t>(count));
  const std::vector<int64_t> wanted = node.integers("output_shape");
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  require(x[0].rank() == x[1].rank() && more.size() == count &&
              (wanted.empty() || wanted.size() == count || wanted.size() == count + 2),
          "the weights {}, output_padding and output_shape do not fit an input of shape {}",
          describe(x[1].shape()), describe(x[0].shape()));
  for (size_t i = 0; i < count; ++i) {
    Spread& axis = axes[i];
    axis.pixels = x[0].shape()[2 + i];
    const Size overhang = axis.reach() + more[i] - axis.stride;
    const Size full = axis.pixels * axis.stride + overhang;
    Size padding = axis.extent;
    if (auto_pad == "VALID") axis.before = padding = 0;
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      padding = wanted.empty() ? larger(overhang, 0) : full - wanted[wanted.size() - count + i];
      const Size cropped = larger(padding, 0);
      axis.before = auto_pad == "SAME_UPPER" ? floor_div(cropped, 2) : ceil_div(cropped, 2);
    }
    axis.extent = full - padding;
    require(axis.pixels > 0 && axis.extent > 0,
            "the input of shape {} leaves no output after the pads", describe(x[0].shape()));
  }
  return axes;
}

Tensor transposed_convolution(Call& x) {
  const Spreads axes = transposed_geometry(x);
  const int64_t groups = x.node().integer("group", 1);
  const Size channels = x[0].extent(1);
  require(
      groups > 0 && channels == x[1].extent(0) && floor_div(channels, groups) * groups == channels,
      "the channels of input {} and weights {} do not fit {} group(s)", describe(x[0].shape()),
      describe(x[1].shape()), groups);
  const Size outputs = x[1].extent(1) * groups;
  if (x.has(2)) require_shape(x[2], {outputs}, "B");
  const bool is_plain =
      std::ranges::all_of(axes, [](const Spread& axis) { return axis.stride == 1; });
  const bool divides = std::ranges::all_of(axes, [](const Spread& axis) {
    return axis.stride == 1 || (axis.dilation == 1 && axis.taps.sample() % axis.stride == 0);
  });
  const bool is_depthwise = channels == groups;
  if (is_plain || (divides && !is_depthwise)) return by_convolution(x, axes, groups);
  const Tensor result =
      is_depthwise ? by_channel(x[0], x[1], axes) : by_matmul(x[0], x[1], axes, groups);
  return x.has(2) ? with_channel_bias(result, x[2]) : result;
}

Tensor columns_to_image(Call& x) {
  require_rank(x[0], "the input", 3, 3);
  const Shape& image = x.sizes(1);
  Spreads axes = spreads_of(x.node(), x.sizes(2));
  require(image.size() == axes.size(), "image_shape {} and block_shape {} differ in length",
          describe(image), describe(x.sizes(2)));
  const Size taps = element_count(x.sizes(2));
  Shape shape{x[0].extent(0), 1, floor_div(x[0].extent(1), taps)};
  for (const Spread& axis : axes) shape.push_back(axis.taps);
  Size blocks = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    Spread& axis = axes[i];
    axis.pixels = larger(floor_div(image[i] + axis.extent - axis.reach(), axis.stride) + 1, 0);
    axis.extent = image[i];
    shape.push_back(axis.pixels);
    blocks = blocks * axis.pixels;
  }
  require(shape[2] * taps == x[0].extent(1) && blocks == x[0].extent(2),
          "an input of shape {} does not hold the {} blocks of {} in an image of {}",
          describe(x[0].shape()), blocks.sample(), describe(x.sizes(2)), describe(image));
  return overlap_add(reshape(x[0], shape), axes);
}

}  // namespace

Operators transposed_window_operators() {
  return {
      {"ConvTranspose",
       transposed_convolution,
       {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "output_shape", "pads",
        "strides"}},
      {"Col2Im", columns_to_image, {"dilations", "pads", "strides"}, {1, 2}},
  };
}

}  // namespace strobe::onnx

#include "onnx/geometry.h"

namespace strobe::onnx {

Geometry geometry_of(Call& x, Shape taps) {
  const Node& node = x.node();
  const size_t count = taps.size();
  const std::vector<int64_t> strides = node.integers("strides", std::vector<int64_t>(count, 1));
  const std::vector<int64_t> dilations = node.integers("dilations", std::vector<int64_t>(count, 1));
  const std::vector<int64_t> pads = node.integers("pads", std::vector<int64_t>(2 * count));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  require(count > 0 && x[0].shape().size() == count + 2 && strides.size() == count &&
              dilations.size() == count && pads.size() == 2 * count,
          "the window {}, strides, dilations and pads do not fit an input of shape {}",
          describe(taps), describe(x[0].shape()));

  Geometry geometry{.taps = std::move(taps)};
  for (size_t i = 0; i < count; ++i) {
    const Size extent = x[0].shape()[2 + i];
    const int64_t stride = strides[i];
    require(stride > 0 && dilations[i] > 0 && geometry.taps[i] > 0,
            "the window, strides and dilations must be positive");
    const Size span = (geometry.taps[i] - 1) * dilations[i] + 1;
    Size before = auto_pad == "VALID" ? 0 : pads[i];
    Size padding = auto_pad == "VALID" ? 0 : before + pads[count + i];
    if (auto_pad.starts_with("SAME")) {
      padding = larger((ceil_div(extent, stride) - 1) * stride + span - extent, 0);
      before = auto_pad == "SAME_UPPER" ? floor_div(padding, 2) : ceil_div(padding, 2);
    }
    const Size slack = extent + padding - span;
    Size positions = floor_div(slack, stride) + 1;
    if (node.flag("ceil_mode")) {
      // A window that would start in the trailing padding is left out.
      positions = smaller(ceil_div(slack, stride) + 1, ceil_div(extent + before, stride));
    } else if (slack < 0 && slack > -stride && node.op.ends_with("Pool")) {
      positions = 1;  // ORT's pools round towards zero, on which Paddle's exports rely.
      if (node.flag("count_include_pad") && node.version < 19) padding = span - extent;
    }
    // Some exporters make a global pool of a window that is far larger than the input.
    if (slack < 0 && positions > 0) geometry.taps[i] = ceil_div(extent + padding, dilations[i]);
    require(positions > 0, "the input of shape {} is smaller than the window {}",
            describe(x[0].shape()), describe(geometry.taps));
    geometry.windows.push_back({stride, dilations[i], before});
    geometry.positions.push_back(positions);
    geometry.padded.push_back(extent + padding);
  }
  return geometry;
}

Shape taps_of(Call& x, Tensor filters) {
  const Shape& shape = filters.shape();
  require(shape.size() > 2, "the weights of shape {} have no spatial axis", describe(shape));
  Shape taps(shape.begin() + 2, shape.end());
  const Shape declared = x.sizes("kernel_shape");
  require(declared.empty() || declared == taps,
          "kernel_shape {} does not match the weights of shape {}", describe(declared),
          describe(shape));
  return taps;
}

Tensor convolve_as_node(Call& x, Tensor input, Tensor filters) {
  const Geometry geometry = geometry_of(x, taps_of(x, filters));
  return convolve(input, filters, geometry.windows, x.node().integer("group", 1),
                  geometry.positions);
}

Tensor with_channel_bias(Tensor x, Tensor bias) {
  return x + broadcast(along_axis(bias, 1, x.rank()), x.shape());
}

}  // namespace strobe::onnx

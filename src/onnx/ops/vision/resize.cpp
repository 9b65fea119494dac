// Resize and Upsample. Coordinates are computed in float, as ORT does, so that rounding them down
// or up picks the same element.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "onnx/interpolation.h"

namespace strobe::onnx {
namespace {

// One axis that changes.
struct Stretch {
  int axis;
  Size from, to;
  // If absent, the scale is to / from.
  std::optional<float> scale;
  // The start and the end of the region, for tf_crop_and_resize.
  std::vector<Tensor> region;

  bool shrinks() const { return scale ? *scale < 1 : to < from; }
};

bool is_legacy(const Node& node) { return node.version < 11; }

std::string transformation_of(const Node& node) {
  return is_legacy(node) ? "asymmetric" : node.text("coordinate_transformation_mode", "half_pixel");
}

// floor(extent * scale) with the product rounded to float first: 0.7f is less than 0.7, yet takes
// 10 to 7. Done on integers, it holds for every extent whose product has as many bits.
Size scaled_extent(Size extent, double scale) {
  constexpr int kDigits = std::numeric_limits<float>::digits;
  require(scale > 0x1p-30 && scale < 0x1p30, "a scale is {} and must be positive and in proportion",
          scale);
  int64_t divisor = 1;
  while (scale != std::floor(scale)) {
    scale *= 2;
    divisor *= 2;
  }
  const Size product = extent * static_cast<int64_t>(scale);
  if (divisor == 1 || product < int64_t{1} << kDigits) return floor_div(product, divisor);
  const auto least = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(product.sample())));
  require(floor_div(product, least) == 1, "internal error: a scaled extent has other bits");
  return floor_div(product + (least >> kDigits), divisor);
}

void keep_aspect_ratio(std::vector<Stretch>& all, bool not_larger) {
  std::vector<float> scales;
  for (const Stretch& axis : all) {
    require(axis.from > 0, "an empty axis has no aspect ratio");
    scales.push_back(static_cast<float>(axis.to.pin()) / static_cast<float>(axis.from.pin()));
  }
  const float scale = not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& axis : all) {
    axis.scale = scale;
    axis.to = std::llround(scale * static_cast<float>(axis.from.sample()));
  }
}

std::vector<double> scales_of(Call& x) {
  const int input = is_legacy(x.node()) ? 1 : 2;
  if (x.has(input)) return x.reals(input);
  const auto scales = x.node().attribute<std::vector<float>>("scales");
  return {scales.begin(), scales.end()};
}

// The region stays on the device, so that one plan serves every crop.
void add_regions(Call& x, std::vector<Stretch>& all) {
  const auto count = std::ssize(all);
  require(x.has(1) && x[1].shape() == Shape{2 * count},
          "tf_crop_and_resize needs a roi with a start and an end for each of {} axes", count);
  const bool is_known = x[1].value().as<ir::Constant>() != nullptr;
  const std::vector<double> known = is_known ? x.reals(1) : std::vector<double>{};
  const Tensor roi = cast(x[1], DType::F32);
  for (int i = 0; i < count; ++i) {
    if (is_known && known[i] == 0 && known[count + i] == 1 && all[i].from == all[i].to) continue;
    all[i].region = {slice(roi, 0, i, 1), slice(roi, 0, count + i, 1)};
  }
}

std::vector<Stretch> stretches_of(Call& x) {
  std::vector<int> axes = normal_axes(x.sizes("axes"), x[0].rank());
  if (axes.empty()) axes = ir::axis_range(0, x[0].rank());
  const std::vector<double> scales = scales_of(x);
  const Shape sizes = ir::specialise(x.sizes("sizes", 3));
  require(scales.size() + sizes.size() == axes.size() && (scales.empty() || sizes.empty()),
          "it has {} scales and {} sizes, and needs {} of one and none of the other", scales.size(),
          sizes.size(), axes.size());
  std::vector<Stretch> all;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size from = x[0].extent(axes[i]);
    if (scales.empty()) {
      all.push_back({axes[i], from, sizes[i]});
    } else {
      all.push_back({axes[i], from, scaled_extent(from, scales[i]), static_cast<float>(scales[i])});
    }
  }
  const std::string policy = x.node().text("keep_aspect_ratio_policy", "stretch");
  if (!sizes.empty() && policy != "stretch") keep_aspect_ratio(all, policy == "not_larger");
  const bool crops = transformation_of(x.node()) == "tf_crop_and_resize";
  if (crops) add_regions(x, all);
  // As in ORT and PyTorch, scales too small to change the shape change nothing.
  if (!crops && std::ranges::all_of(all, [](auto& axis) { return axis.from == axis.to; }))
    return {};
  std::erase_if(all, [&](const Stretch& axis) {
    return crops ? axis.region.empty() : axis.scale ? *axis.scale == 1 : axis.from == axis.to;
  });
  return all;
}

Tensor scale_of(ir::Builder& builder, const Stretch& axis) {
  if (axis.scale) return builder.number(DType::F32, *axis.scale);
  return size_as(builder, axis.to, DType::F32) / size_as(builder, axis.from, DType::F32);
}

// For each position of the result along the axis, its place in the input.
Tensor source_places(Call& x, const Stretch& axis) {
  const std::string mode = transformation_of(x.node());
  const auto number = [&](Size size) { return size_as(x.builder(), size, DType::F32); };
  const Tensor i = cast(indices_along(x.builder(), axis.to, 0, 1), DType::F32);
  const Tensor scale = scale_of(x.builder(), axis);
  const Tensor last = number(axis.from - 1);
  const bool is_single = axis.to == 1;
  if (!axis.region.empty()) {
    const Tensor start = axis.region[0];
    if (is_single) return (start + axis.region[1]) * 0.5 * last;
    return start * last + i * (axis.region[1] - start) * last / number(axis.to - 1);
  }
  if (is_single && (mode == "align_corners" || mode == "pytorch_half_pixel")) return i;
  if (mode == "align_corners") return i * last / number(axis.to - 1);
  if (mode == "asymmetric") return i / scale;
  if (mode == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
  if (mode != "half_pixel_symmetric") return (i + 0.5) / scale - 0.5;
  const Tensor shift =
      number(axis.from) * 0.5 * (1 - number(axis.to) / (scale * number(axis.from)));
  const auto precise = [](Tensor value) { return cast(value, DType::F64); };
  return cast(precise(shift) + (precise(i) + 0.5) / precise(scale) - 0.5, DType::F32);
}

// The same for a resize by sizes, whose places are fractions of whole numbers. One division of
// doubles gives a half just where the place is one.
Tensor exact_source_places(Call& x, const Stretch& axis) {
  const std::string mode = transformation_of(x.node());
  const auto fraction = [&](Size step, Size first, Size divisor) {
    const Tensor above = x.builder().iota(Affine::of_axis(0, step, first), {axis.to});
    return cast(above, DType::F64) / size_as(x.builder(), divisor, DType::F64);
  };
  if (axis.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return fraction(0, 0, 1);
  if (mode == "align_corners") return fraction(axis.from - 1, 0, axis.to - 1);
  if (mode == "asymmetric") return fraction(axis.from, 0, axis.to);
  return fraction(axis.from * 2, mode == "tf_half_pixel_for_nn" ? axis.from : axis.from - axis.to,
                  axis.to * 2);
}

Tensor nearest_index(Call& x, const Stretch& axis) {
  std::string mode = x.node().text("nearest_mode", "round_prefer_floor");
  if (is_legacy(x.node())) mode = axis.shrinks() ? "ceil" : "floor";
  if (mode == "floor" || mode == "ceil") {
    const Tensor at = source_places(x, axis);
    return index_within(mode == "ceil" ? ceil(at) : floor(at), axis.from);
  }
  // A scale such as 0.4 comes rounded, so a place this near to a half is one, as in newer ORTs.
  constexpr double kTie = 1e-6;
  const bool is_exact = !axis.scale && axis.region.empty();
  const Tensor at = is_exact ? exact_source_places(x, axis) : source_places(x, axis);
  const Tensor below = floor(at);
  const Tensor past_half = at - below - 0.5;
  const double margin = is_exact ? 0 : kTie;
  const Tensor goes_up =
      mode == "round_prefer_ceil" ? less_equal(-margin, past_half) : less(margin, past_half);
  return index_within(below + cast(goes_up, at.type()), axis.from);
}

// One gather for all axes, which can run inside its consumer.
Tensor pick_nearest(Call& x, const std::vector<Stretch>& all, const Shape& shape) {
  IndexMap map = identity_map(shape);
  std::vector<int> axes;
  std::vector<Tensor> indices;
  for (const Stretch& axis : all) {
    map[axis.axis] = {};
    axes.push_back(axis.axis);
    indices.push_back(along_axis(nearest_index(x, axis), axis.axis, x[0].rank()));
  }
  return gather(x[0], map, shape, axes, indices);
}

// [positions, taps].
Taps taps_for(Call& x, const Stretch& axis) {
  const Node& node = x.node();
  std::optional<double> cubic_a;
  if (node.text("mode", "") == "cubic") cubic_a = node.real("cubic_coeff_a", -0.75F);
  const Tensor at = insert_axis(source_places(x, axis), 1);
  Taps taps = taps_around(at, 1, cubic_a);
  const bool widens = node.flag("antialias") && axis.shrinks();
  if (widens) {
    const int64_t support = cubic_a ? 2 : 1;
    const Size reach = axis.scale
                           ? std::llround(std::ceil(static_cast<float>(support) / *axis.scale))
                           : ceil_div(axis.from * support, axis.to);
    taps = wide_taps_around(at, 1, cubic_a, scale_of(x.builder(), axis), reach);
  }
  if (node.flag("exclude_outside")) taps = without_outside(taps, axis.from);
  if (widens || node.flag("exclude_outside")) taps.weight = taps.weight / sum(taps.weight, {1});
  return taps;
}

Tensor filter_axis(Tensor x, const Stretch& axis, const Taps& taps) {
  constexpr int64_t kMaxUnrolled = 16;
  const Tensor indices = index_within(taps.position, axis.from);
  const Tensor weights = cast(taps.weight, x.type());
  const Size count = weights.extent(1);
  if (!count.is_static() || count > kMaxUnrolled) {
    const Tensor elements = take(x, indices, axis.axis);
    const IndexMap in_table{Affine::of_axis(axis.axis), Affine::of_axis(axis.axis + 1)};
    return squeeze(sum(elements * view(weights, in_table, elements.shape()), {axis.axis + 1}),
                   {axis.axis + 1});
  }
  // Written out, the sum needs no reduction along rows that are too short for a vector.
  const auto term = [&](int64_t tap) {
    const auto column = [&](Tensor table) { return squeeze(slice(table, 1, tap, 1), {1}); };
    const Tensor elements = take(x, column(indices), axis.axis);
    return elements * along_axis(column(weights), axis.axis, x.rank());
  };
  Tensor total = term(0);
  for (int64_t tap = 1; tap < count.sample(); ++tap) total = total + term(tap);
  return total;
}

Tensor interpolate(Call& x, std::vector<Stretch> all) {
  // A gather along an inner axis costs most for each element, so it gets the smallest tensor.
  std::ranges::sort(all, {}, [](const Stretch& axis) {
    return axis.to.sample() < axis.from.sample() ? std::pair(0, axis.axis)
                                                 : std::pair(1, -axis.axis);
  });
  const DType type = x[0].type();
  Tensor result = byte_size(type) == 1 ? cast(x[0], DType::F32) : as_real(x[0]);
  for (const Stretch& axis : all) result = filter_axis(result, axis, taps_for(x, axis));
  if (is_float(type)) return narrow(result, type);
  // ORT truncates a plain linear result and rounds the others. The margin is for the weights'
  // error.
  const bool truncates = x.node().text("mode", "") == "linear" && !x.node().flag("antialias");
  result = truncates ? result * (1 + 0x1p-22) : round_even(result);
  if (byte_size(type) < 8) {
    result = clamp(result, static_cast<double>(lowest(type).integer),
                   static_cast<double>(highest(type).integer));
  }
  return cast(result, type);
}

Tensor resize(Call& x) {
  const std::vector<Stretch> all = stretches_of(x);
  if (all.empty()) return x[0];
  Shape shape = x[0].shape();
  for (const Stretch& axis : all) shape[axis.axis] = axis.to;
  shape = ir::specialise(shape);
  if (element_count(shape).is(0)) return x.builder().number(x[0].type(), 0, shape);
  require(!x[0].is_empty(), "the empty shape {} cannot be resized to {}", describe(x[0].shape()),
          describe(shape));

  const bool is_nearest = x.node().text("mode", "nearest") == "nearest";
  Tensor result = is_nearest ? pick_nearest(x, all, shape) : interpolate(x, all);
  for (const Stretch& axis : all) {
    if (axis.region.empty()) continue;
    const Tensor at = source_places(x, axis);
    const Tensor outside = less(at, 0) | less(size_as(x.builder(), axis.from - 1, at.type()), at);
    result = select(along_axis(outside, axis.axis, result.rank()),
                    x.node().real("extrapolation_value", 0), result);
  }
  return result;
}

std::string refuse_resize(const Model& model, const Node& node) {
  for (const std::string& reason :
       {unless_one_of(node, "mode", {"nearest", "linear", "cubic"}),
        unless_one_of(node, "nearest_mode",
                      {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
        unless_one_of(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
        unless_one_of(node, "coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})}) {
    if (!reason.empty()) return reason;
  }
  const bool has_scales = node.input(2) != kAbsent && node.input(3) == kAbsent;
  if (transformation_of(node) == "align_corners" && has_scales &&
      !model.values[node.input(2)].is_constant) {
    return "ONNX and ORT disagree on align_corners for some scales; give sizes or constant scales";
  }
  return "";
}

}  // namespace

Operators resize_operators() {
  return {
      {.name = "Resize",
       .lower = resize,
       .attributes = {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a",
                      "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy", "mode",
                      "nearest_mode"},
       .reads = {1, 2, 3},
       .refuse = refuse_resize,
       .declines = "align_corners with scales that are not constant; an unknown mode"},
      {"Upsample", resize, {"mode", "scales"}, {1}, Folds::Never, refuse_resize},
  };
}

}  // namespace strobe::onnx

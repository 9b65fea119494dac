// Pools over regions of interest. How many elements a bin covers depends on its region, so the
// most that any bin needs is measured first, and the other bins leave some of theirs unused.

#include <array>

#include "ir/routines.h"
#include "onnx/compose.h"
#include "onnx/interpolation.h"

namespace strobe::onnx {
namespace {

// Everything broadcasts to [regions, channels, bin y, bin x, sample y, sample x, tap y, tap x].
// `side` is 0 for y and 1 for x.
constexpr int kRank = 8;
constexpr int kBin = 2;
constexpr int kSample = 4;
constexpr int kTap = 6;

Tensor counting(Call& x, Size extent, int axis) {
  return cast(indices_along(x.builder(), extent, axis, kRank), arithmetic_type(x[1].type()));
}

// A column of the regions, each of which has `columns` numbers.
Tensor region_column(Call& x, int index, int columns) {
  require_rank(x[0], "X", 4, 4);
  require(x[1].rank() == 2 && x[1].extent(1) == columns,
          "rois has the shape {} and must have rows of {}", describe(x[1].shape()), columns);
  return along_axis(squeeze(slice(widen(x[1]), 1, index, 1), {1}), 0, kRank);
}

// The largest of each side's counts, as the two results of a measurement.
Tensor measure_most(Call& x, const std::array<Tensor, 2>& counts) {
  std::vector<Tensor> most;
  for (const Tensor count : counts) {
    const Tensor whole = cast(select(less(0, count), minimum(count, 0x1p30), 0), DType::I64);
    most.push_back(
        reshape(maximum(reduce(ScalarOp::Max, whole, ir::axis_range(0, kRank)), 1), {1}));
  }
  x.set(1, x.builder().number(DType::I64, 0, {0}));
  return concat(most, 0);
}

// At least two, so that no plan is made for bins that happen to need one.
Shape measured_samples(Call& x) {
  constexpr int64_t kMaxSamples = 1 << 24;
  const Shape& most = x.sizes(static_cast<int>(x.node().inputs.size()) - 2);
  require(element_count(most) <= kMaxSamples,
          "a bin would take {} samples; check rois and spatial_scale", describe(most));
  return {larger(most[0], 2), larger(most[1], 2)};
}

Tensor image_of_regions(Call& x, Tensor index) {
  return check_range(index, 0, x[0].extent(0) - 1, "the batch index");
}

struct Bins {
  int64_t count;
  Tensor start, size, samples;
};

Bins aligned_bins(Call& x, int side) {
  const Node& node = x.node();
  const int64_t count = node.integer(side == 0 ? "output_height" : "output_width", 1);
  require(count > 0, "the output's height and width must be positive");
  const bool is_centred = node.version >= 16 &&
                          node.text("coordinate_transformation_mode", "half_pixel") == "half_pixel";
  const auto edge = [&](int index) {
    return region_column(x, index, 4) * node.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  };
  const Tensor start = edge(1 - side);
  const Tensor length = edge(3 - side) - start;
  const Tensor size = (is_centred ? length : maximum(length, 1)) / static_cast<double>(count);
  const auto ratio = static_cast<double>(node.integer("sampling_ratio"));
  return {count, start, size,
          ratio > 0 ? broadcast(like(size, ratio), Shape(kRank, 1)) : ceil(size)};
}

Tensor roi_align(Call& x) {
  const bool averages = x.node().text("mode", "avg") == "avg";
  const int64_t ratio = x.node().integer("sampling_ratio");
  const std::array bins{aligned_bins(x, 0), aligned_bins(x, 1)};
  const Shape most = ratio > 0 ? Shape{ratio, ratio} : measured_samples(x);
  require_shape(x[2], {x[1].extent(0)}, "batch_indices");
  const Tensor image = cast(along_axis(image_of_regions(x, x[2]), 0, kRank), bins[0].size.type());
  std::vector<Taps> taps{{image, like(image, 1)}};
  for (const int side : {0, 1}) {
    const auto& [count, start, size, samples] = bins[side];
    const Tensor sample = counting(x, most[side], kSample + side);
    // An unused sample repeats the last one, which changes no maximum.
    const Tensor at = start + counting(x, count, kBin + side) * size +
                      (minimum(sample, samples - 1) + 0.5) * size / samples;
    const Tensor extent = size_as(x.builder(), x[0].extent(2 + side), at.type());
    const Tensor counts = less_equal(-1, at) & less_equal(at, extent) &
                          less(averages ? sample : like(at, 0), samples);
    Taps around = taps_around(clamp(at, 0, extent - 1), kTap + side);
    around.weight = select(counts, averages ? around.weight / samples : around.weight, 0);
    taps.push_back(around);
  }
  const Shape shape{
      x[1].extent(0), x[0].extent(1), bins[0].count, bins[1].count, most[0], most[1], 2, 2};
  const Tensor terms = weighted_elements(move_axis(x[0], 1, 0), {Affine::of_axis(1)}, shape, taps);
  // The specification's maximum is over the weighted corners, not over the interpolated samples.
  const std::vector<int> axes = ir::axis_range(kSample, kRank);
  return squeeze(reduce(averages ? ScalarOp::Add : ScalarOp::Max, terms, axes), axes);
}

// The whole pixels of each bin along one side.
struct Span {
  Tensor first, count;
};

Span pixel_span(Call& x, int side) {
  const std::vector<int64_t> bins = x.node().integers("pooled_shape");
  require(bins.size() == 2 && bins[side] > 0, "pooled_shape must be two positive numbers");
  const auto edge = [&](int index) {
    const Tensor at = region_column(x, index, 5) * x.node().real("spatial_scale", 1);
    return select(less(at, 0), ceil(at - 0.5), floor(at + 0.5));
  };
  const Tensor start = edge(2 - side);
  const Tensor size = maximum(edge(4 - side) - start + 1, 1) / static_cast<double>(bins[side]);
  const Tensor bin = counting(x, bins[side], kBin + side);
  const Tensor extent = size_as(x.builder(), x[0].extent(2 + side), start.type());
  const Tensor first = clamp(floor(bin * size) + start, 0, extent);
  return {first, clamp(ceil((bin + 1) * size) + start, 0, extent) - first};
}

Tensor max_roi_pool(Call& x) {
  const std::array spans{pixel_span(x, 0), pixel_span(x, 1)};
  const Shape most = measured_samples(x);
  std::vector<Tensor> indices{image_of_regions(x, cast(region_column(x, 0, 5), DType::I64))};
  for (const int side : {0, 1}) {
    const Tensor step = minimum(counting(x, most[side], kSample + side), spans[side].count - 1);
    indices.push_back(index_within(spans[side].first + step, x[0].extent(2 + side)));
  }
  const Shape shape{x[1].extent(0),
                    x[0].extent(1),
                    spans[0].first.extent(kBin),
                    spans[1].first.extent(kBin + 1),
                    most[0],
                    most[1],
                    1,
                    1};
  const Tensor pixels = gather(x[0], {{}, Affine::of_axis(1), {}, {}}, shape, {0, 2, 3}, indices);
  const std::vector<int> axes = ir::axis_range(kSample, kRank);
  const Tensor has_pixels = less(0, spans[0].count) & less(0, spans[1].count);
  return squeeze(select(has_pixels, reduce(ScalarOp::Max, pixels, axes), 0), axes);
}

std::string refuse_region_modes(const Model&, const Node& node) {
  if (std::string reason = unless_one_of(node, "mode", {"avg", "max"}); !reason.empty())
    return reason;
  return unless_one_of(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
}

}  // namespace

Operators regions_operators() {
  return {
      {.name = "RoiAlign",
       .lower = roi_align,
       .attributes = {"coordinate_transformation_mode", "mode", "output_height", "output_width",
                      "sampling_ratio", "spatial_scale"},
       .refuse = refuse_region_modes,
       .declines = "an unknown mode",
       .measure =
           [](Call& x) {
             return measure_most(x, {aligned_bins(x, 0).samples, aligned_bins(x, 1).samples});
           }},
      {.name = "MaxRoiPool",
       .lower = max_roi_pool,
       .attributes = {"pooled_shape", "spatial_scale"},
       .measure =
           [](Call& x) {
             return measure_most(x, {pixel_span(x, 0).count, pixel_span(x, 1).count});
           }},
  };
}

}  // namespace strobe::onnx

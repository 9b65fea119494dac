#include "onnx/interpolation.h"

namespace strobe::onnx {
namespace {

Tensor filter(Tensor distance, std::optional<double> cubic_a) {
  const Tensor d = abs(distance);
  if (!cubic_a) return maximum(1 - d, 0);
  const double a = *cubic_a;
  const Tensor inner = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Tensor outer = a * (d - 1) * (d - 2) * (d - 2);
  return select(less_equal(d, 1), inner, select(less(d, 2), outer, 0));
}

Tensor positions_around(Tensor coordinate, int axis, Size reach) {
  Shape shape(coordinate.rank(), 1);
  shape[axis] = reach * 2;
  const Tensor steps = coordinate.builder().iota(Affine::of_axis(axis, 1, 1 - reach), shape);
  return floor(coordinate) + cast(steps, coordinate.type());
}

}  // namespace

Taps taps_around(Tensor coordinate, int axis, std::optional<double> cubic_a) {
  const Tensor position = positions_around(coordinate, axis, cubic_a ? 2 : 1);
  return {position, filter(position - coordinate, cubic_a)};
}

Taps wide_taps_around(Tensor coordinate, int axis, std::optional<double> cubic_a, Tensor scale,
                      Size reach) {
  const Tensor position = positions_around(coordinate, axis, reach);
  return {position, filter((position - coordinate) * scale, cubic_a)};
}

Taps without_outside(Taps taps, Size extent) {
  const Tensor end = size_as(taps.position.builder(), extent, taps.position.type());
  const Tensor before_end = select(less(taps.position, end), taps.weight, 0);
  return {taps.position, select(less_equal(0, taps.position), before_end, 0)};
}

// A float that does not fit an integer converts differently on each device, so clamp it first too.
Tensor index_within(Tensor position, Size extent) {
  const Tensor index = cast(clamp(position, 0, 0x1p62), DType::I64);
  return clamp(index, 0, position.builder().iota({extent - 1}));
}

Tensor weighted_elements(Tensor source, IndexMap map, const Shape& shape,
                         const std::vector<Taps>& taps) {
  const std::vector<int> axes = ir::axis_range(static_cast<int>(map.size()), source.rank());
  map.resize(source.rank());
  std::vector<Tensor> indices;
  Tensor weight = taps.at(0).weight;
  for (size_t i = 0; i < taps.size(); ++i) {
    indices.push_back(index_within(taps[i].position, source.extent(axes[i])));
    if (i == 0) continue;
    // A last product that outgrows its factors is left to the kernel that uses it.
    const Size products = element_count(broadcast_shape(weight.shape(), taps[i].weight.shape()));
    if (i + 1 == taps.size() && products.sample() > element_count(weight.shape()).sample())
      weight = broadcast(weight, shape);
    weight = weight * taps[i].weight;
  }
  const Tensor elements = cast(gather(source, map, shape, axes, indices), weight.type());
  return select(equal(broadcast(weight, shape), 0), 0, elements * weight);
}

}  // namespace strobe::onnx

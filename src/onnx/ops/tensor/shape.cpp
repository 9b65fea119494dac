// Operators that turn shapes into tensors, or make tensors and masks from shapes.

#include <algorithm>
#include <cmath>

#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

Tensor shape_of(Call& x) {
  const int64_t rank = x[0].rank();
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  std::vector<Tensor> extents{x.builder().number(DType::I64, 0, {0})};
  const int64_t end = clamped(x.node().integer("end", rank));
  for (int64_t axis = clamped(x.node().integer("start")); axis < end; ++axis) {
    extents.push_back(x.builder().iota({x[0].shape()[axis]}, {1}));
  }
  return concat(extents, 0);
}

Tensor constant_of_shape(Call& x) {
  const auto fill = x.node().attribute<ir::WeightPtr>("value");
  require(!fill || fill->elements() == 1, "the attribute 'value' must have one element");
  const Scalar value = fill ? read_scalar(fill->type(), fill->bytes().get()) : Scalar{};
  return x.builder().literal(x.output_type(), value, x.sizes(0));
}

Tensor fractional_range(Call& x) {
  const double count = std::ceil((x.real(1) - x.real(0)) / x.real(2));
  require(std::isfinite(count) && count < 0x1p62, "there is no range from {} to {} by {}",
          x.real(0), x.real(1), x.real(2));
  const Tensor steps =
      x.builder().iota(Affine::of_axis(0), {static_cast<int64_t>(std::max(count, 0.0))});
  return cast(steps, arithmetic_type(x.output_type())) * x.real(2) + x.real(0);
}

// Floats that are whole numbers, such as a length cast to float, share a plan as integers do.
Tensor range(Call& x) {
  const std::optional<Size> start = x.whole_number(0);
  const std::optional<Size> end = x.whole_number(1);
  const std::optional<Size> delta = x.whole_number(2);
  if (!start || !end || !delta) return fractional_range(x);
  require(*delta != 0, "delta is 0");
  const Size count =
      *delta > 0 ? ceil_div(*end - *start, *delta) : ceil_div(*start - *end, -*delta);
  return x.builder().iota(Affine::of_axis(0, *delta, *start), {count < 0 ? 0 : count});
}

// For each element of the last two axes, which diagonal it is on: its column less its row.
Tensor diagonals(Tensor x) {
  return x.builder().iota(Affine{0, {-1, 1}}, Shape(x.shape().end() - 2, x.shape().end()));
}

Tensor eye_like(Call& x) {
  require_rank(x[0], "the input", 2, 2);
  const Tensor k = x.builder().iota({x.node().integer("k")});
  return cast(equal(diagonals(x[0]), k), x.output_type());
}

Tensor triangle(Call& x) {
  require_rank(x[0], "the input", 2, kAnyCount);
  const Tensor k = x.has(1) ? reshape(x[1], {}) : x.builder().iota({});
  const Tensor diagonal = diagonals(x[0]);
  return select(x.node().flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k),
                x[0], 0);
}

Tensor one_hot(Call& x) {
  const std::optional<Size> whole = x.whole_number(1);
  const Size depth =
      whole ? *whole : static_cast<int64_t>(std::fmin(std::fmax(x.real(1), 0), 0x1p62));
  require(depth > 0, "depth is {} and must be positive", depth.sample());
  require_shape(x[2], {2}, "values");
  const int rank = x[0].rank() + 1;
  const int axis = normal_axis(x.node().integer("axis", -1), rank);
  const Tensor given = cast(x[0], DType::I64);
  const Tensor index = select(less(given, 0), given + x.builder().iota({depth}), given);
  const Tensor is_hot =
      equal(insert_axis(index, axis), indices_along(x.builder(), depth, axis, rank));
  return select(is_hot, slice(x[2], 0, 1, 1), slice(x[2], 0, 0, 1));
}

}  // namespace

Operators shape_operators() {
  return {
      {"Shape", shape_of, {"start", "end"}, {}, Folds::Always},
      {.name = "Size",
       .lower = [](Call& x) { return x.builder().iota({element_count(x[0].shape())}); },
       .folds = Folds::Always},
      {"ConstantOfShape", constant_of_shape, {"value"}, {0}, Folds::Integers},
      {"Range", range, {"stash_type"}, {0, 1, 2}},
      {"EyeLike", eye_like, {"dtype", "k"}},
      {"Trilu", triangle, {"upper"}},
      {"OneHot", one_hot, {"axis"}, {1}},
  };
}

}  // namespace strobe::onnx

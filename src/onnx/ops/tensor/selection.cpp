// Operators that choose elements by their values. Where that decides a shape, `measure` counts
// them first: see Operator.

#include "ir/routines.h"
#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

Tensor as_vector(Tensor x) { return reshape(x, {element_count(x.shape())}); }

Tensor elements_at(Tensor x, Tensor positions, int axis) {
  return apply_operator("GatherElements", {x, positions}, {{"axis", int64_t{axis}}});
}

Tensor as_flags(Tensor x) { return cast(as_vector(x), DType::Bool); }

Tensor count_of(Tensor flags) { return sum(cast(as_flags(flags), DType::I64), {0}); }

// It needs no table, since the flags are cheaper to read again.
Tensor measure_flags(Call& x, Tensor flags) {
  x.set(1, x.builder().number(DType::I64, 0, {0}));
  return count_of(flags);
}

Size measured_count(const Call& x) { return x.size(static_cast<int>(x.node().inputs.size()) - 2); }
Tensor measured_table(const Call& x) { return x[static_cast<int>(x.node().inputs.size()) - 1]; }

Tensor positions_of_flags(const Call& x, Tensor flags) {
  return flags.builder().add(ir::Compact{}, {as_flags(flags)}, DType::I64, {measured_count(x)});
}

// Each position's index on every axis of `shape`, each along a new axis `at`.
std::vector<Tensor> unravelled(Tensor positions, const Shape& shape, int at) {
  std::vector<Tensor> indices;
  positions = insert_axis(positions, at);
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Tensor extent = positions.builder().iota({shape[axis]});
    indices.insert(indices.begin(), binary(ScalarOp::Rem, positions, extent));
    positions = positions / extent;
  }
  indices.insert(indices.begin(), positions);
  return indices;
}

Tensor top_k(Call& x) {
  const int axis = normal_axis(x.node().integer("axis", -1), x[0].rank());
  const Size k = x.has(1) ? x.size(1) : x.node().integer("k");
  require(k >= 0 && k <= x[0].extent(axis), "k is {} and must be from 0 to {}", k.sample(),
          x[0].extent(axis).sample());
  const Tensor order = sort_order(x[0], axis, x.node().flag("largest", true), k);
  x.set(1, order);
  return elements_at(x[0], order, axis);
}

// A scalar counts as a vector of one, as in ORT.
Tensor non_zero(Call& x) {
  return ir::concat(unravelled(positions_of_flags(x, x[0]), x[0].shape(), 0), 0);
}

// The input and the axis to work along; without that attribute the input is flattened.
std::pair<Tensor, int> along_optional_axis(const Call& x) {
  if (!x.node().attributes.contains("axis")) return {as_vector(x[0]), 0};
  return {x[0], normal_axis(x.node().integer("axis"), x[0].rank())};
}

Tensor condition_of(const Call& x) {
  require_rank(x[1], 1, "condition");
  const auto [data, axis] = along_optional_axis(x);
  return slice(x[1], 0, 0, smaller(x[1].extent(0), data.extent(axis)));
}

Tensor compress(Call& x) {
  const auto [data, axis] = along_optional_axis(x);
  return take(data, positions_of_flags(x, condition_of(x)), axis);
}

// For each element of a matrix, how many different smaller ones its row has.
Tensor dense_ranks(Tensor keys) {
  ir::Builder& builder = keys.builder();
  const Size length = keys.extent(1);
  const Tensor order = sort_order(keys, 1, false, length);
  const Tensor sorted = elements_at(keys, order, 1);
  const Tensor earlier = slice(sorted, 1, 0, length - 1);
  const Tensor steps = cast(!equal(earlier, slice(sorted, 1, 1, length - 1)), DType::I64);
  const Tensor ranks = running_sums(pad(steps, {0, 1}, keys.shape(), like(steps, 0)), 1, false);
  const Tensor positions = builder.iota(Affine::of_axis(0, length), keys.shape()) + order;
  return scatter(builder.number(DType::I64, 0, keys.shape()), 2, positions, ranks,
                 {.distinct = true});
}

// The table is each slice's rank. Slices compare as words do: each element is ranked among those in
// the same place, and neighbouring ranks are then joined and ranked again until one is left.
Tensor measure_unique(Call& x) {
  const auto [data, axis] = along_optional_axis(x);
  const Size length = data.extent(axis);
  if (data.is_empty()) {
    x.set(1, x.builder().number(DType::I64, 0, {length}));
    return x.builder().number(DType::I64, length.is(0) ? 0 : 1);
  }
  int64_t width = floor_div(element_count(data.shape()), length).pin();
  Tensor ranks = dense_ranks(reshape(move_axis(data, axis, data.rank() - 1), {width, length}));
  while (width > 1) {
    width = (width + 1) / 2;
    ranks = pad(ranks, {0, 0}, {2 * width, length}, like(ranks, 0));
    const Tensor major = slice(ranks, 0, 0, width, 2) * x.builder().iota({length});
    ranks = dense_ranks(major + slice(ranks, 0, 1, width, 2));
  }
  x.set(1, as_vector(ranks));
  return reduce(ScalarOp::Max, ranks, {1}) + 1;
}

Tensor unique(Call& x) {
  const auto [data, axis] = along_optional_axis(x);
  const Size count = measured_count(x);
  Tensor ranks = measured_table(x);
  Tensor firsts = positions_of_places(ranks, count, {ScalarOp::Min});
  if (!x.node().flag("sorted", true)) {
    const Tensor order = sort_order(firsts, 0, false, count);
    firsts = take(firsts, order, 0);
    ranks = take(positions_of_places(order, count), ranks, 0);
  }
  const Tensor ones = x.builder().number(DType::I64, 1, ranks.shape());
  x.set(1, firsts);
  x.set(2, ranks);
  x.set(3, scatter(x.builder().number(DType::I64, 0, {count}), 1, ranks, ones, {ScalarOp::Add}));
  return take(data, firsts, axis);
}

// [..., 4] as the low corner and then the high one.
Tensor box_corners(Tensor boxes, bool by_centre) {
  const Tensor a = slice(boxes, 2, 0, 2);
  const Tensor b = slice(boxes, 2, 2, 2);
  if (!by_centre) return ir::concat({minimum(a, b), maximum(a, b)}, 2);
  const Tensor half = b / 2;
  return ir::concat({a - half, a + half}, 2);
}

// The table has, for each score in sorted order, its place in the result and then its box.
Tensor measure_suppression(Call& x) {
  ir::Builder& builder = x.builder();
  require_rank(x[1], 3, "scores");
  const Size batch = x[1].extent(0);
  const Size length = x[1].extent(2);
  const Size rows = batch * x[1].extent(1);
  require_shape(x[0], {batch, length, 4}, "boxes");
  const auto scalar = [&](int input, DType type) {
    return x.has(input) ? reshape(x[input], {}) : builder.number(type, 0);
  };

  const Tensor order = sort_order(x[1], 2, true, length);
  const Tensor candidates = x.has(4) ? less(scalar(4, DType::F32), elements_at(x[1], order, 2))
                                     : builder.number(DType::Bool, 1, order.shape());
  const Tensor boxes = gather(box_corners(x[0], x.node().flag("center_point_box")),
                              {Affine::of_axis(0), {}, Affine::of_axis(3)},
                              {batch, x[1].extent(1), length, 4}, {1}, {insert_axis(order, 3)});
  const Tensor kept =
      builder.add(ir::Suppress{},
                  {reshape(boxes, {rows, length, 4}), reshape(candidates, {rows, length}),
                   scalar(3, DType::F32), scalar(2, DType::I64)},
                  DType::Bool, {rows, length});
  const Tensor places = places_of_flags(as_vector(kept));
  x.set(1, ir::concat({insert_axis(places, 0), insert_axis(as_vector(order), 0)}, 0));
  return count_of(kept);
}

Tensor non_max_suppression(Call& x) {
  const auto row = [&](int index) { return as_vector(slice(measured_table(x), 0, index, 1)); };
  const Tensor chosen = positions_of_places(row(0), measured_count(x));
  std::vector<Tensor> columns = unravelled(chosen, x[1].shape(), 1);
  columns.back() = insert_axis(take(row(1), chosen, 0), 1);
  return ir::concat(columns, 1);
}

}  // namespace

Operators selection_operators() {
  return {
      {"TopK", top_k, {"axis", "k", "largest", "sorted"}, {1}},
      {.name = "NonZero",
       .lower = non_zero,
       .measure = [](Call& x) { return measure_flags(x, x[0]); }},
      {.name = "Compress",
       .lower = compress,
       .attributes = {"axis"},
       .measure = [](Call& x) { return measure_flags(x, condition_of(x)); }},
      {.name = "Unique",
       .lower = unique,
       .attributes = {"axis", "sorted"},
       .measure = measure_unique},
      {.name = "NonMaxSuppression",
       .lower = non_max_suppression,
       .attributes = {"center_point_box"},
       .measure = measure_suppression},
  };
}

}  // namespace strobe::onnx

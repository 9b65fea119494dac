#include "ir/movement.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "ir/arithmetic.h"
#include "ir/index_analysis.h"

namespace strobe::ir {
namespace {

// A view of a view inherits this many of the latest nodes, lest a chain take quadratic memory.
constexpr int64_t kMaxInherited = 64;

// Halving keeps the cost of selecting a part logarithmic in the number of parts.
Tensor concat_halves(std::span<const Tensor> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  const Tensor first = concat_halves(parts.first(parts.size() / 2), axis);
  const Tensor second = concat_halves(parts.subspan(parts.size() / 2), axis);
  Shape shape = first.shape();
  shape[axis] = first.extent(axis) + second.extent(axis);
  IndexMap map = identity_map(shape);
  IndexMap shifted = map;
  shifted[axis].offset = -first.extent(axis);
  const Tensor unused = first.builder().number(first.type(), 0);
  return checked_view(first, map, shape, {axis},
                      checked_view(second, shifted, shape, {axis}, unused));
}

}  // namespace

Tensor view(Tensor source, const IndexMap& map, Shape shape) {
  Builder& builder = source.builder();
  const Value& value = source.value();
  shape = specialise(std::move(shape));
  if (const auto* literal = value.as<Literal>()) {
    return builder.literal(value.type, literal->value, std::move(shape));
  }
  if (const auto* iota = value.as<Iota>()) return builder.iota(compose(iota->index, map), shape);
  // One extent of a shape is then a constant if it is static, whatever the others are.
  if (value.type == DType::I64 && value.rank() == 1 && value.shape[0].is_static() &&
      element_count(shape).is(1) && map[0].is_static()) {
    const auto [id, index] =
        behind_movement(builder.graph(), {source.id(), compose(map, identity_map(shape))}, shape);
    if (builder.graph()[id].as<Literal>() || builder.graph()[id].as<Iota>())
      return view({builder, id}, index, shape);
  }

  View result{compose(map, identity_map(shape))};
  if (is_identity(result.map, value.shape, shape)) return source;
  const View* inner = value.plain_view();
  if (inner == nullptr) return builder.add(std::move(result), {source}, value.type, shape);
  result.map = compose(inner->map, result.map);
  const Tensor base = source.operand(0);
  if (is_identity(result.map, base.shape(), shape)) return base;
  const Origins& all = value.origins;
  const Origins inherited(all.end() - std::min<int64_t>(std::ssize(all), kMaxInherited), all.end());
  return builder.add(std::move(result), {base}, value.type, shape, inherited);
}

Tensor checked_view(Tensor source, const IndexMap& map, Shape shape, std::vector<int> checked,
                    Tensor outside) {
  if (checked.empty()) return view(source, map, std::move(shape));
  shape = specialise(std::move(shape));
  outside = broadcast(outside, shape);
  if (source.is_empty()) return outside;
  return source.builder().add(View{compose(map, identity_map(shape)), std::move(checked)},
                              {source, outside}, source.type(), shape);
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Size& extent = result[result.size() - shorter.size() + i];
    const Size other = shorter[i];
    if (other.is(1)) continue;
    require(extent.is(1) || extent == other, "the shapes {} and {} cannot be broadcast together",
            describe(a), describe(b));
    if (extent.is(1) || other.is_static()) extent = other;
  }
  return result;
}

Tensor broadcast(Tensor x, const Shape& shape) {
  // A view makes a literal or an iota anew, with the origins of its user.
  const bool is_leaf = x.value().as<Literal>() || x.value().as<Iota>();
  if (!is_leaf && std::ranges::equal(x.shape(), shape, [](Size a, Size b) { return same(a, b); })) {
    return x;
  }
  const int added = static_cast<int>(shape.size()) - x.rank();
  IndexMap map(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(added >= 0 && (x.extent(axis).is(1) || x.extent(axis) == shape[added + axis]),
            "the shape {} cannot be broadcast to {}", describe(x.shape()), describe(shape));
    if (!x.extent(axis).is(1)) map[axis] = Affine::of_axis(added + axis);
  }
  return view(x, map, shape);
}

Tensor along_axis(Tensor vector, int axis, int rank) {
  require(vector.rank() == 1, "expected a vector, not the shape {}", describe(vector.shape()));
  Shape shape(rank, 1);
  shape[axis] = vector.extent(0);
  return view(vector, {Affine::of_axis(axis)}, shape);
}

std::optional<Tensor> repeated_vector(Tensor x, int axis) {
  const View* repeat = x.value().plain_view();
  if (repeat == nullptr) return std::nullopt;
  for (int i = 0; i < x.rank(); ++i) {
    if (!x.extent(i).is(1) && uses(repeat->map, i) != (i == axis)) return std::nullopt;
  }
  IndexMap map(x.rank());
  map[axis] = Affine::of_axis(0);
  return view(x, map, {x.extent(axis)});
}

Tensor without_repeats(Tensor x, int axes) {
  const View* repeat = x.value().plain_view();
  Shape shape = x.shape();
  for (int axis = 0; repeat != nullptr && axis < axes; ++axis) {
    if (!uses(repeat->map, axis)) shape[axis] = 1;
  }
  return view(x, identity_map(shape), shape);
}

Tensor indices_along(Builder& builder, Size extent, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = extent;
  return builder.iota(Affine::of_axis(axis), shape);
}

// Cuts both shapes into the shortest runs of axes with equal products. Each run of the source is
// merged into one axis, which a view then splits.
Tensor reshape(Tensor x, Shape shape) {
  shape = specialise(std::move(shape));
  require(element_count(shape) == element_count(x.shape()),
          "a tensor of shape {} cannot be reshaped to {}", describe(x.shape()), describe(shape));
  if (x.value().as<Literal>() != nullptr) return view(x, {}, shape);

  Merge merge;
  Shape merged;
  IndexMap map;
  for (int from = 0, to = 0; from < x.rank();) {
    const int first = from;
    Size have = x.extent(from++);
    Size want = 1;
    Affine index;
    while (have.sample() != want.sample()) {
      if (have.sample() < want.sample()) {
        have = have * x.extent(from++);
        continue;
      }
      for (Size& stride : index.strides) stride = stride * shape[to];
      index.set_stride(to, 1);
      want = want * shape[to++];
    }
    require(have == want, "internal error: a reshape's runs differ");
    merge.counts.push_back(from - first);
    merged.push_back(have);
    map.push_back(std::move(index));
  }
  if (std::ssize(merged) < x.rank()) x = x.builder().add(std::move(merge), {x}, x.type(), merged);
  return view(x, map, shape);
}

Tensor squeeze(Tensor x, const std::vector<int>& axes) {
  Shape shape;
  IndexMap map(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) != 0) {
      require(x.extent(axis).is(1), "axis {} of the shape {} is not 1 and cannot be removed", axis,
              describe(x.shape()));
      continue;
    }
    map[axis] = Affine::of_axis(static_cast<int>(shape.size()));
    shape.push_back(x.extent(axis));
  }
  return view(x, map, shape);
}

Tensor insert_axis(Tensor x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  IndexMap map;
  for (int i = 0; i < x.rank(); ++i) map.push_back(Affine::of_axis(i < axis ? i : i + 1));
  return view(x, map, shape);
}

Tensor move_axis(Tensor x, int from, int to) {
  std::vector<int> order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Tensor transpose(Tensor x, const std::vector<int>& order) {
  Shape shape;
  IndexMap map(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.extent(order[axis]));
    map[order[axis]] = Affine::of_axis(axis);
  }
  return view(x, map, shape);
}

Tensor slice(Tensor x, int axis, Size start, Size count, Size step) {
  Shape shape = x.shape();
  shape[axis] = count;
  IndexMap map = identity_map(x.shape());
  map[axis] = Affine::of_axis(axis, step, start);
  return view(x, map, shape);
}

Tensor flip(Tensor x, int axis) { return slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1); }

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  const Tensor first = parts.at(0);
  std::vector<Tensor> filled;
  Shape shape = first.shape();
  shape[axis] = 0;
  for (const Tensor part : parts) {
    bool fits = part.rank() == first.rank();
    for (int i = 0; fits && i < first.rank(); ++i) fits = i == axis || part.extent(i) == shape[i];
    require(fits, "the shapes {} and {} cannot be joined along axis {}", describe(first.shape()),
            describe(part.shape()), axis);
    shape[axis] = shape[axis] + part.extent(axis);
    if (!part.is_empty()) filled.push_back(part);
  }
  if (filled.empty()) return first.builder().number(first.type(), 0, shape);
  return concat_halves(filled, axis);
}

Tensor pad(Tensor x, const std::vector<Size>& before, Shape shape, Tensor fill) {
  IndexMap map;
  std::vector<int> checked;
  for (int axis = 0; axis < x.rank(); ++axis) {
    map.push_back(Affine::of_axis(axis, 1, -before[axis]));
    if (!before[axis].is(0) || !same(shape[axis], x.extent(axis))) checked.push_back(axis);
  }
  return checked_view(x, map, std::move(shape), std::move(checked), fill);
}

Tensor sliding_windows(Tensor x, const std::vector<Window>& windows, const Shape& positions,
                       const Shape& taps, Tensor fill) {
  const int count = static_cast<int>(windows.size());
  Shape shape{x.extent(0), x.extent(1)};
  shape.insert(shape.end(), positions.begin(), positions.end());
  shape.insert(shape.end(), taps.begin(), taps.end());
  IndexMap map{Affine::of_axis(0), Affine::of_axis(1)};
  std::vector<int> checked;
  for (int i = 0; i < count; ++i) {
    const Window& window = windows[i];
    map.push_back(Affine::of_axis(2 + i, window.stride, -window.pad_before) +
                  Affine::of_axis(2 + count + i, window.dilation));
    const Size last = (positions[i] - 1) * window.stride + (taps[i] - 1) * window.dilation;
    // A variable extent is always checked: a guard here would split plans by its parity.
    const Size margin = x.extent(2 + i) - last;
    if (!window.pad_before.is(0) || !margin.is_static() || margin <= 0) checked.push_back(2 + i);
  }
  return checked_view(x, map, std::move(shape), std::move(checked), fill);
}

Tensor gather(Tensor source, const IndexMap& map, Shape shape, std::vector<int> axes,
              const std::vector<Tensor>& indices) {
  shape = specialise(std::move(shape));
  require(!source.is_empty() || element_count(shape).is(0), "cannot gather from the empty shape {}",
          describe(source.shape()));
  std::vector<Tensor> operands{source};
  for (const Tensor index : indices) operands.push_back(broadcast(index, shape));
  return source.builder().add(Gather{compose(map, identity_map(shape)), std::move(axes)}, operands,
                              source.type(), shape);
}

Tensor take(Tensor x, Tensor indices, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  IndexMap source(x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis) source[i] = Affine::of_axis(i < axis ? i : i + indices.rank() - 1);
  }
  if (const auto* literal = indices.value().as<Literal>(); literal && !indices.is_empty()) {
    const Size index = literal->value.integer;
    const Size extent = x.extent(axis);
    if (index >= extent || index < -extent) {
      throw Error(index_out_of_range(index.sample(), extent.sample()));
    }
    source[axis].offset = index < 0 ? index + extent : index;
    return view(x, source, shape);
  }
  IndexMap position;
  for (int i = 0; i < indices.rank(); ++i) position.push_back(Affine::of_axis(axis + i));
  return gather(x, source, shape, {axis}, {view(cast(indices, DType::I64), position, shape)});
}

std::string index_out_of_range(int64_t index, int64_t extent) {
  return fmt::format("index {} is out of range; it must be from {} to {}", index, -extent,
                     extent - 1);
}

}  // namespace strobe::ir

#include "plan/passes/exact_in_floats.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/movement.h"

namespace strobe::plan {
namespace {

using ir::Shape;
using ir::Size;
using ir::Tensor;

constexpr int64_t kLargestExactSum = int64_t{1} << 24;

// The greatest distance from the zero point to an end of its type.
int64_t largest_offset(Tensor zero) {
  const int64_t low = lowest(zero.type()).integer;
  const int64_t high = highest(zero.type()).integer;
  const auto from = [&](Scalar at) { return std::max(at.integer - low, high - at.integer); };
  if (const auto* literal = zero.value().as<ir::Literal>()) return from(literal->value);
  const auto* constant =
      (zero.value().plain_view() ? zero.operand(0) : zero).value().as<ir::Constant>();
  if (constant == nullptr) return high - low;
  const Block bytes = constant->weight->bytes();
  int64_t largest = 0;
  for (int64_t i = 0; i < constant->weight->elements(); ++i) {
    largest = std::max(largest, from(read_scalar(zero.type(), bytes.get(), i)));
  }
  return largest;
}

// `x` with one axis as two: parts, and at most `most` elements in each. The last part is filled
// with zeros, unless a few more parts divide the axis evenly.
Tensor cut_into_parts(Tensor x, int axis, int64_t most) {
  const Size extent = x.extent(axis);
  Size length = most;
  if (extent.is_static()) {
    length = ceil_div(extent, ceil_div(extent, most));
    for (int64_t even = most; even * 2 > most; --even) {
      if (extent.sample() % even != 0) continue;
      length = even;
      break;
    }
  }
  const Size parts = ceil_div(extent, length);
  Shape shape = x.shape();
  shape[axis] = parts * length;
  const Tensor padded = pad(x, Shape(shape.size()), shape, like(x, 0));
  shape[axis] = length;
  shape.insert(shape.begin() + axis, parts);
  return reshape(padded, shape);
}

// `x` with the axes from `first` to before `end` replaced by others that hold as many elements.
Tensor replace_axes(Tensor x, int first, int end, const Shape& extents) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), extents.begin(),
               extents.end());
  return reshape(x, shape);
}

Tensor matmul_in_parts(Tensor a, Tensor b, int64_t most) {
  if (a.shape().back() <= most) return cast(matmul(a, b), DType::I32);
  // With the parts outermost, a batch that shares its weights is still one tall matrix.
  const auto parts = [&](Tensor x, int axis) {
    return move_axis(cut_into_parts(x, axis, most), axis, 0);
  };
  const Tensor partial = matmul(parts(a, a.rank() - 1), parts(b, b.rank() - 2));
  return squeeze(sum(cast(partial, DType::I32), {0}), {0});
}

// Each part of a group's input channels becomes a group of its own.
Tensor conv_in_parts(const ir::Value& value, Tensor x, Tensor w, int64_t most) {
  const auto convolved = [&](Tensor input, Tensor filters, int64_t groups) {
    Shape shape = value.shape;
    shape[1] = filters.extent(0);
    const ir::Conv conv{{DType::F32}, value.as<ir::Conv>()->windows, groups, true};
    return cast(x.builder().add(conv, {input, filters}, DType::F32, shape), DType::I32);
  };
  const int64_t groups = value.as<ir::Conv>()->groups;
  const Size channels = w.extent(1);
  if (channels <= most) return convolved(x, w, groups);
  const Size outputs = floor_div(w.extent(0), groups);
  const Tensor inputs = cut_into_parts(replace_axes(x, 1, 2, {groups, channels}), 2, most);
  const Tensor filters = cut_into_parts(replace_axes(w, 0, 1, {groups, outputs}), 2, most);
  const int64_t parts = inputs.extent(2).pin();
  const Tensor partial = convolved(
      replace_axes(inputs, 1, 4, {inputs.extent(3) * groups * parts}),
      replace_axes(move_axis(filters, 2, 1), 0, 3, {outputs * groups * parts}), groups * parts);
  return replace_axes(sum(replace_axes(partial, 1, 2, {groups, parts, outputs}), {2}), 1, 4,
                      {w.extent(0)});
}

}  // namespace

std::optional<Tensor> exact_in_floats(const ir::Value& contraction, Centred a, Centred b) {
  const int64_t most = kLargestExactSum / (largest_offset(a.zero) * largest_offset(b.zero));
  if (contraction.as<ir::MatMul>()) {
    // What is repeated over the batch is cut only once.
    const auto once = [](Tensor x) { return without_repeats(x, x.rank() - 2); };
    return broadcast(matmul_in_parts(once(a.values), once(b.values), most), contraction.shape);
  }
  const int64_t taps = element_count(std::span(b.values.shape()).subspan(2)).pin();
  if (taps > most) return std::nullopt;
  return conv_in_parts(contraction, a.values, b.values, most / taps);
}

}  // namespace strobe::plan

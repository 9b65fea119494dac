#pragma once

#include <vector>

#include "ir/builder.h"

// Builders of values that only move elements. Axes are non-negative and in range. Shapes that do
// not fit throw an Error in the user's terms.
namespace strobe::ir {

// result[i] = source[map(i)], where the map stays inside the source.
Tensor view(Tensor source, const IndexMap& map, Shape shape);
// The same where the map may leave the source on the `checked` axes, giving `outside`.
Tensor checked_view(Tensor source, const IndexMap& map, Shape shape, std::vector<int> checked,
                    Tensor outside);

// NumPy's broadcasting.
Shape broadcast_shape(const Shape& a, const Shape& b);
Tensor broadcast(Tensor x, const Shape& shape);
// A vector as a tensor of this rank that broadcasts along every axis but one.
Tensor along_axis(Tensor vector, int axis, int rank);
// The vector that `x` repeats along every axis but one, if it is such a view.
std::optional<Tensor> repeated_vector(Tensor x, int axis);
// `x` with extent 1 on those of its first `axes` along which it is a view that repeats.
Tensor without_repeats(Tensor x, int axes);
// 0, 1, ..., extent - 1 as such a tensor of i64.
Tensor indices_along(Builder& builder, Size extent, int axis, int rank);

Tensor reshape(Tensor x, Shape shape);
Tensor squeeze(Tensor x, const std::vector<int>& axes);
// A new axis of extent 1.
Tensor insert_axis(Tensor x, int axis);
Tensor move_axis(Tensor x, int from, int to);
Tensor transpose(Tensor x, const std::vector<int>& order);
Tensor slice(Tensor x, int axis, Size start, Size count, Size step = 1);
Tensor flip(Tensor x, int axis);
Tensor concat(const std::vector<Tensor>& parts, int axis);
// `x` moved by `before` within a tensor of `shape`, the rest being `fill`.
Tensor pad(Tensor x, const std::vector<Size>& before, Shape shape, Tensor fill);

// [batch, channels, space...] as [batch, channels, positions..., taps...], with `fill` wherever a
// tap is outside.
Tensor sliding_windows(Tensor x, const std::vector<Window>& windows, const Shape& positions,
                       const Shape& taps, Tensor fill);

// A view in which `indices`, broadcast to `shape`, give the source's index on `axes`.
Tensor gather(Tensor source, const IndexMap& map, Shape shape, std::vector<int> axes,
              const std::vector<Tensor>& indices);
// `x` with one axis replaced by the axes of `indices`, which are of any integer type.
Tensor take(Tensor x, Tensor indices, int axis);

// The message for an index that a gather cannot use.
std::string index_out_of_range(int64_t index, int64_t extent);

}  // namespace strobe::ir

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/size.h"

namespace strobe::ir {

// offset + the sum of stride(axis) * index[axis]. Strides past the end are zero.
struct Affine {
  Size offset;
  std::vector<Size> strides;

  static Affine of_axis(int axis, Size stride = 1, Size offset = 0);

  Size stride(int axis) const { return axis < std::ssize(strides) ? strides[axis] : 0; }
  void set_stride(int axis, Size stride);
  bool uses(int axis) const { return !stride(axis).is(0); }
  bool is_static() const;
  // The axis, if the expression is that axis's index and nothing more.
  std::optional<int> plain_axis() const;
};

// For each axis of a source, its index as an expression of another space's axes.
using IndexMap = std::vector<Affine>;

bool uses(const IndexMap& map, int axis);

// The condition 0 <= index < extent.
struct Bound {
  Affine index;
  Size extent;
};

Affine operator+(const Affine& a, const Affine& b);
bool same(const Affine& a, const Affine& b);

// `outer` with each of its axes replaced by that axis's expression in `inner`.
Affine compose(const Affine& outer, const IndexMap& inner);
IndexMap compose(const IndexMap& outer, const IndexMap& inner);

// Each axis as itself. An axis of extent 1 becomes 0, as it does in every map.
IndexMap identity_map(const Shape& shape);
// Whether the map reads `source` whole and in place when applied over `result`.
bool is_identity(const IndexMap& map, const Shape& source, const Shape& result);

// The address of an element when the axes are packed in `order`, outermost first.
Affine dense_address(const Shape& shape, const std::vector<int>& order);
Affine row_major_address(const Shape& shape);

// How far the address moves to each point, in row-major order, of its axes from `first_axis` on.
std::vector<int64_t> offsets_of(std::span<const Size> extents, const Affine& address,
                                int first_axis, TapeValues values);

// first, first + 1, ..., end - 1.
std::vector<int> axis_range(int first, int end);

std::string format_as(const Affine& affine);

}  // namespace strobe::ir

#include "ir/affine.h"

#include <algorithm>
#include <numeric>

#include "base/host_memory.h"
#include "base/text.h"
#include "base/transformed.h"
#include "ir/limits.h"

namespace strobe::ir {

Affine Affine::of_axis(int axis, Size stride, Size offset) {
  Affine affine{.offset = offset};
  affine.set_stride(axis, stride);
  return affine;
}

void Affine::set_stride(int axis, Size stride) {
  if (axis >= std::ssize(strides)) strides.resize(axis + 1);
  strides[axis] = stride;
}

bool Affine::is_static() const {
  return offset.is_static() && std::ranges::all_of(strides, &Size::is_static);
}

std::optional<int> Affine::plain_axis() const {
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (uses(axis)) return same(*this, of_axis(axis)) ? std::optional(axis) : std::nullopt;
  }
  return std::nullopt;
}

bool uses(const IndexMap& map, int axis) {
  return std::ranges::any_of(map, [&](const Affine& index) { return index.uses(axis); });
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum{a.offset + b.offset, a.strides};
  for (int axis = 0; axis < std::ssize(b.strides); ++axis) {
    sum.set_stride(axis, a.stride(axis) + b.stride(axis));
  }
  return sum;
}

bool same(const Affine& a, const Affine& b) {
  for (int axis = 0; axis < std::max(std::ssize(a.strides), std::ssize(b.strides)); ++axis) {
    if (!same(a.stride(axis), b.stride(axis))) return false;
  }
  return same(a.offset, b.offset);
}

Affine compose(const Affine& outer, const IndexMap& inner) {
  Affine result{.offset = outer.offset};
  for (int axis = 0; axis < std::ssize(outer.strides); ++axis) {
    if (!outer.uses(axis)) continue;
    const Affine& index = inner[axis];
    result.offset = result.offset + outer.stride(axis) * index.offset;
    for (int used = 0; used < std::ssize(index.strides); ++used) {
      if (!index.uses(used)) continue;
      result.set_stride(used, result.stride(used) + outer.stride(axis) * index.stride(used));
    }
  }
  return result;
}

IndexMap compose(const IndexMap& outer, const IndexMap& inner) {
  return transformed(outer, [&](const Affine& index) { return compose(index, inner); });
}

IndexMap identity_map(const Shape& shape) {
  IndexMap map(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is(1)) map[axis] = Affine::of_axis(axis);
  }
  return map;
}

bool is_identity(const IndexMap& map, const Shape& source, const Shape& result) {
  if (map.size() != result.size()) return false;
  for (int axis = 0; axis < std::ssize(map); ++axis) {
    const Affine& index = map[axis];
    if (!index.offset.is(0) || !index.stride(axis).is(result[axis].is(1) ? 0 : 1)) return false;
    for (int other = 0; other < std::ssize(index.strides); ++other) {
      if (other != axis && index.uses(other)) return false;
    }
  }
  return std::ranges::equal(source, result, alike);
}

Affine dense_address(const Shape& shape, const std::vector<int>& order) {
  Affine address;
  Size stride = 1;
  for (size_t position = order.size(); position-- > 0;) {
    const int axis = order[position];
    if (!shape[axis].is(1)) address.set_stride(axis, stride);
    stride = stride * shape[axis];
  }
  return address;
}

Affine row_major_address(const Shape& shape) {
  return dense_address(shape, axis_range(0, static_cast<int>(shape.size())));
}

std::vector<int64_t> offsets_of(std::span<const Size> extents, const Affine& address,
                                int first_axis, TapeValues values) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    const int64_t stride = address.stride(first_axis + axis).in(values);
    // The extents are those of a tensor, so their product has room.
    const int64_t count = std::ssize(offsets) * extents[axis].in(values);
    require_host_memory(std::min(count, kMaxElements) * int64_t{sizeof(int64_t)});
    std::vector<int64_t> finer;
    finer.reserve(count);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < extents[axis].in(values); ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string format_as(const Affine& affine) {
  std::vector<std::string> terms;
  for (int axis = 0; axis < std::ssize(affine.strides); ++axis) {
    if (!affine.uses(axis)) continue;
    const Size stride = affine.stride(axis);
    terms.push_back(stride.is(1) ? fmt::format("i{}", axis) : fmt::format("{}*i{}", stride, axis));
  }
  if (terms.empty() || !affine.offset.is(0)) terms.push_back(format_as(affine.offset));
  return join(terms, " + ");
}

}  // namespace strobe::ir

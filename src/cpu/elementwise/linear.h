#pragma once

#include <vector>

#include "base/transformed.h"
#include "cpu/bound_step.h"

// A kernel's index expressions with their sizes settled.
namespace strobe::cpu {

struct Linear {
  int64_t offset = 0;
  std::vector<int64_t> strides;
  Strides in_tile{};

  int64_t stride(int axis) const { return axis < std::ssize(strides) ? strides[axis] : 0; }
  int64_t at(const std::vector<int64_t>& position) const {
    int64_t value = offset;
    for (size_t axis = 0; axis < strides.size(); ++axis) value += strides[axis] * position[axis];
    return value;
  }
};

struct Limit {
  Linear index;
  int64_t extent;
};

inline Linear settle(const ir::Affine& affine, const Binding& binding) {
  return {binding(affine.offset), resolve(affine.strides, binding.values)};
}

inline std::vector<Limit> settle(const std::vector<ir::Bound>& bounds, const Binding& binding) {
  return transformed(bounds, [&](const ir::Bound& bound) {
    return Limit{settle(bound.index, binding), binding(bound.extent)};
  });
}

// Steps a position over these axes. After the last it returns false, and they are at 0 again.
inline bool next_position(std::vector<int64_t>& position, const std::vector<int>& axes,
                          const std::vector<int64_t>& extents) {
  for (size_t at = axes.size(); at-- > 0;) {
    if (++position[axes[at]] < extents[axes[at]]) return true;
    position[axes[at]] = 0;
  }
  return false;
}

}  // namespace strobe::cpu

#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/block.h"

namespace strobe::runtime {

// How to get a weight back from a packed form of it. Compiled models store this, so that they hold
// each weight once, yet need nothing of the kernels that it was packed for.
struct Unpacking {
  // One side of a copy, in elements.
  struct Side {
    int64_t offset;
    std::array<int64_t, 3> strides;
  };
  struct Copy {
    std::array<int64_t, 3> extents;
    Side packed, plain;
  };

  int64_t element_bytes = 0;
  // What no copy writes is zero.
  std::vector<Copy> copies;
  bool inverts_top_bits = false;  // Of each byte.

  // Whether all copies stay within forms of these sizes, and together write no more than the plain.
  bool fits(int64_t packed_bytes, int64_t plain_bytes) const;
  // `plain` must be zero.
  void apply(const std::byte* packed, std::span<std::byte> plain) const;
};

void invert_top_bits(std::span<std::byte> bytes);

}  // namespace strobe::runtime

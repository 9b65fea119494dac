#pragma once

#include <optional>
#include <vector>

#include "cpu/elementwise/linear.h"
#include "cpu/reduction_microkernels.h"

// Kernels that sum floats over windows, or take their maximum, and at most divide the totals. Tiles
// would read such an input once for each tap, and cut short rows at every border.
namespace strobe::cpu {

// Where the rows of a plane's results lie, and the input rows under each.
struct WindowTable {
  std::vector<WindowRow> rows;
  std::vector<int64_t> taps;
};

struct WindowKernel {
  // Its addresses count from these places, and have no offsets of their own.
  struct Places {
    Place in, out, divisors;
    std::optional<float> divisor;

    // Null if nothing divides. It may point into this.
    const float* divisor_in(const Launch& launch, int64_t further) const {
      return divisor ? &*divisor : divisors.in(launch, further);
    }
  };

  ir::ScalarOp op;
  std::vector<int64_t> extents;
  int parallel_rank;
  Places places;
  Linear in, out, divisor;
  std::vector<Limit> limits;  // Of the input.

  std::vector<int> reduced_axes() const;
  int64_t points_of(const std::vector<int>& axes) const;
  // A row for each point of the first axes, with the points of the second at which `bounds` hold.
  // Nothing if a row has none.
  std::optional<WindowTable> list(const std::vector<int>& rows, const std::vector<int>& taps,
                                  const std::vector<Limit>& bounds) const;
};

// Each gives nothing if the axes do not suit it.
std::optional<BoundStep> bind_small_planes(const WindowKernel& kernel, const Binding& binding);
std::optional<BoundStep> bind_sliding_rows(const WindowKernel& kernel, const Binding& binding);

// Nothing if the kernel is of another form, or is one that tiles run well.
std::optional<BoundStep> bind_windows(const plan::Kernel& kernel, const Binding& binding);

}  // namespace strobe::cpu

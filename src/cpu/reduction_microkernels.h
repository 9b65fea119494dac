#pragma once

#include "cpu/microkernels.h"

// What the microkernels of windows, weighted gathers and scans are given.
namespace strobe::cpu {

// How a window moves along a row.
struct RowWindow {
  int64_t taps = 1, stride = 1, dilation = 1;

  // The columns under so many windows.
  int64_t span(int64_t windows) const { return (windows - 1) * stride + (taps - 1) * dilation + 1; }
};

// One row of results, by offsets from the start of its plane.
struct WindowRow {
  int64_t first_tap, end_tap;  // Its part of Windows::taps, which is not empty.
  int64_t out, divisor;
};

// Planes are taken this many at a time, since they share all the loops' work.
inline constexpr int64_t kPlanesTogether = 4;
inline constexpr int64_t kMaxWindowStride = 64;

// Some rows of results in some planes. For each, the input rows under its windows are combined into
// a line, and then the windows move along that line.
struct Windows {
  ir::ScalarOp op;  // Add or Max.
  int64_t planes, row_count, columns;
  const WindowRow* rows;
  const int64_t* taps;  // Where input rows start.
  RowWindow window;

  const float* in;
  int64_t in_plane;
  int64_t width;  // What is read of each input row.
  float* out;
  int64_t out_plane;
  const float* divisor;  // May be null.
  int64_t divisor_plane;
  bool divisor_varies;  // Along a row.

  // One for each row and plane. Windows start `padding` before a line. What they reach beyond its
  // last vector, or before it, must hold the neutral element. Null if each window is one column.
  float* lines;
  int64_t line_stride, padding;
};

// Two vectors of such planes fit the first-level cache.
inline constexpr int64_t kMaxSmallPlane = 320;

// Windows in planes whose rows would fill few lanes. There are at least kBlock planes.
struct SmallPlanes {
  ir::ScalarOp op;  // Add or Max.
  int64_t planes;
  const WindowRow* points;  // Each is a row of one result. They lie in this order.
  const int64_t* taps;
  const float* in;
  int64_t in_plane, in_size;
  float* out;
  int64_t out_plane, out_size;
  const float* divisor;  // May be null. All planes share it.
};

// Where a tensor is read along a line of points: at start + taps[tap] + point * step.
struct TapWalk {
  int64_t start, step;
  const int64_t* taps;
};

// The terms of a line of points, to be listed as WeightedTerms has them.
struct TermLine {
  // Adds `stride` times an index to each offset. A negative index counts from the end.
  struct Lookup {
    const int64_t* indices;
    TapWalk walk;
    int64_t stride, extent;
  };

  struct Factor {
    const float* values;
    TapWalk walk;
  };

  int64_t taps, points;
  TapWalk source;
  Factor first, second;  // A weight is their product.
  const Lookup* lookups;
  int64_t lookup_count;

  int64_t* listed_offsets;
  float* listed_weights;
  int64_t tap_stride;
};

// For each point and channel, the sum or the maximum of a weighted element for each tap. One
// without weight counts as 0, even if it is not finite.
struct WeightedTerms {
  ir::ScalarOp op;
  int64_t taps, points, channels;
  // A row for each tap, which can be read to the end of its last block.
  const int64_t* offsets;
  const float* weights;
  int64_t tap_stride;
  const float* source;
  int64_t source_channel;
  // The offsets to prefetch in each channel while the one before it is read, if they lie apart.
  const int64_t* ahead;
  int64_t ahead_count;
  float* out;
  // A row is a point. Its channels are adjacent if the source's are, and otherwise the points are.
  Strides out_strides;
};

// Terms are summed this many at a time, so that rounding errors do not pile up.
inline constexpr int64_t kTermsInPart = 64;

// Running sums or products down `length` rows of `width` elements, which are `step` apart, in each
// of some matrices.
struct ScannedRows {
  ir::ScalarOp op;
  DType type;
  const std::byte* in;
  std::byte* out;
  int64_t length, width, step;
  int64_t matrices, matrix_stride;
};

}  // namespace strobe::cpu

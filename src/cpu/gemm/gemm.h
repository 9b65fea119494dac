#pragma once

#include <functional>
#include <vector>

#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/packing.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {

// Fills a [taps, count] table with pointers to the left-hand rows of one matrix, from row `first`.
// They must stay valid until this thread's next call.
using RowSource = std::function<void(const Launch&, int64_t matrix, int64_t first, int64_t count,
                                     const void** table)>;

// GEMMs whose left-hand rows are found through pointers, one for each tap. That makes a
// convolution a GEMM without copying its input.
struct Gemm {
  GemmMicrokernel microkernel;
  int64_t rows;
  // A row has `taps` runs of `depth` elements. Together they match the right side's taps and depth.
  int64_t taps, depth;
  // If not 0, as in a grouped Tile.
  int64_t group_columns = 0;
  RowSource left;
  int left_buffer;
  // A row reads as far as this many bytes beyond its share of that buffer.
  int64_t left_reach = 0;
  RightSides right;

  plan::Access out;
  std::vector<int64_t> out_starts;  // For each matrix.
  int64_t out_stride;
  // How far the channels advance from one matrix to the next.
  int64_t channel_step = 0;
  bool exact = true;  // As a convolution's.
};

// The Tile::prefetch_step at which so many rows, passing over a panel, fetch as much again.
inline int64_t prefetch_step(int64_t width_bytes, int64_t rows) {
  const int64_t passes = (rows + kTileRows - 1) / kTileRows;
  return divide(width_bytes + passes - 1, passes).quotient;
}

BoundStep bind_gemm(Gemm gemm, const plan::Contraction& call, const Binding& binding);
// For a constant right side, and lines of so many rows.
BoundLines bind_gemm_lines(Gemm gemm, int64_t line_rows, const plan::Contraction& call,
                           const Binding& binding);

}  // namespace strobe::cpu

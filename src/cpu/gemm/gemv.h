#pragma once

#include <algorithm>

#include "cpu/microkernels.h"

namespace strobe::cpu {

// One row times a matrix as it lies, with adjacent rows or columns. Packing would cost more.
inline void multiply_row(const Microkernels& microkernels, const float* row, const float* matrix,
                         Strides strides, int64_t depth, int64_t columns, float* out) {
  if (columns == 1 ? strides.row == 1 : strides.column != 1) {
    return microkernels.dot_rows(matrix, strides.column, columns, depth, row, out);
  }
  // The processor's prefetcher follows about this many rows at once.
  constexpr int64_t kStreams = 16;
  std::fill_n(out, columns, 0.0F);
  for (int64_t k = 0; k < depth; k += kStreams) {
    microkernels.add_rows(matrix + k * strides.row, strides.row, std::min(kStreams, depth - k),
                          columns, row + k, out);
  }
}

}  // namespace strobe::cpu

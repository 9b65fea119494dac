#pragma once

#include "cpu/reduction_microkernels.h"
#include "cpu/simd/functions.h"

// Running sums and products. Each total is of its terms in order, on every instruction set.
namespace strobe::cpu {
namespace {

// Narrow rows keep their totals in a register: through memory, each would wait for its store.
template <ScalarOp Op, typename T>
void scan_matrix(const T* in, T* out, int64_t length, int64_t width, int64_t step) {
  if (width == 1) {
    T total = *out = *in;
    for (int64_t row = 1; row < length; ++row)
      out[row * step] = total = on_elements<Op>(total, in[row * step]);
    return;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (width <= kLanes) {
      Floats totals = load_part(in, width);
      store_part(out, totals, width);
      for (int64_t row = 1; row < length; ++row) {
        totals = on_vectors<Op>(totals, load_part(in + row * step, width));
        store_part(out + row * step, totals, width);
      }
      return;
    }
  }
  std::memcpy(out, in, width * sizeof(T));
  for (int64_t row = 1; row < length; ++row) {
    const T* terms = in + row * step;
    const T* earlier = out + (row - 1) * step;
    T* totals = out + row * step;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) totals[i] = on_elements<Op>(earlier[i], terms[i]);
  }
}

template <ScalarOp Op, typename T>
[[gnu::flatten]] void scan_rows_of(const ScannedRows rows) {
  for (int64_t index = 0; index < rows.matrices; ++index) {
    const int64_t start = index * rows.matrix_stride;
    scan_matrix<Op>(reinterpret_cast<const T*>(rows.in) + start,
                    reinterpret_cast<T*>(rows.out) + start, rows.length, rows.width, rows.step);
  }
}

inline void scan_rows(const ScannedRows& rows) {
  with_arithmetic_type(rows.type, [&]<typename T>(T*) {
    return rows.op == ScalarOp::Add ? scan_rows_of<ScalarOp::Add, Stored<T>>
                                    : scan_rows_of<ScalarOp::Mul, Stored<T>>;
  })(rows);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/functions.h"

// Reductions along rows, and down columns.
namespace strobe::cpu {
namespace {

template <ScalarOp Op, typename T>
T across_lanes(Vector<T> lanes) {
  if constexpr (Op == ScalarOp::Add) return xsimd::reduce_add(lanes);
  if constexpr (Op == ScalarOp::Mul) return xsimd::reduce_mul(lanes);
  if (xsimd::any(xsimd::isnan(lanes))) return xsimd::reduce_add(lanes);
  return Op == ScalarOp::Min ? xsimd::reduce_min(lanes) : xsimd::reduce_max(lanes);
}

template <ScalarOp Op, typename T>
T reduce_row(const T* row, int64_t columns, T total) {
  int64_t done = 0;
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kStep = Vector<T>::size;
    const auto at = [&](int64_t column) { return Vector<T>::load_unaligned(row + column); };
    if (columns >= kStep) {
      Vector<T> even = at(0);
      done = kStep;
      if (columns >= 2 * kStep) {
        Vector<T> odd = at(kStep);  // A second sum hides the latency of the first.
        for (done = 2 * kStep; done + 4 * kStep <= columns; done += 4 * kStep) {
          // The processor's own prefetching stops at the end of each page.
          constexpr int64_t kLine = 64 / sizeof(T), kAhead = 2048 / sizeof(T);
          for (int64_t i = 0; i < 4 * kStep; i += kLine)
            __builtin_prefetch(row + done + i + kAhead);
          even = on_vectors<Op>(even, on_vectors<Op>(at(done), at(done + kStep)));
          odd = on_vectors<Op>(odd, on_vectors<Op>(at(done + 2 * kStep), at(done + 3 * kStep)));
        }
        for (; done + kStep <= columns; done += kStep) odd = on_vectors<Op>(odd, at(done));
        even = on_vectors<Op>(even, odd);
      }
      total = on_elements<Op>(total, across_lanes<Op>(even));
    }
  }
  for (; done < columns; ++done) total = on_elements<Op>(total, row[done]);
  return total;
}

template <ScalarOp Op, typename T>
void reduce_rows(const std::byte* matrix, int64_t row_stride, int64_t rows, int64_t columns,
                 std::byte* totals) {
  auto* total = reinterpret_cast<T*>(totals);
  for (int64_t row = 0; row < rows; ++row) {
    total[row] =
        reduce_row<Op>(reinterpret_cast<const T*>(matrix) + row * row_stride, columns, total[row]);
  }
}

// Takes as many vectors of columns at a time as there are, up to `Vectors`.
template <ScalarOp Op, int Vectors = 4>
void reduce_columns(const std::byte* matrix, int64_t row_stride, int64_t rows, int64_t columns,
                    std::byte* totals) {
  const auto* from = reinterpret_cast<const float*>(matrix);
  auto* to = reinterpret_cast<float*>(totals);
  constexpr int64_t kWidth = Vectors * kLanes;
  for (; columns >= (Vectors > 1 ? kWidth : 1); columns -= kWidth, from += kWidth, to += kWidth) {
    const int64_t count = Vectors > 1 || columns > kLanes ? kLanes : columns;
    Floats held[Vectors];
    STROBE_UNROLLED_FOR(v, Vectors) held[v] = load_part(to + v * kLanes, count);
    const auto at = [&](int64_t row, int v) {
      return load_part(from + row * row_stride + v * kLanes, count);
    };
    for (int64_t row = 0; row < rows;) {
      const int64_t end = rows - row < kRowsInPart ? rows : row + kRowsInPart;
      Floats part[Vectors];
      STROBE_UNROLLED_FOR(v, Vectors) part[v] = at(row, v);
      while (++row < end) {
        STROBE_UNROLLED_FOR(v, Vectors) part[v] = on_vectors<Op>(part[v], at(row, v));
      }
      STROBE_UNROLLED_FOR(v, Vectors) held[v] = on_vectors<Op>(held[v], part[v]);
    }
    STROBE_UNROLLED_FOR(v, Vectors) store_part(to + v * kLanes, held[v], count);
  }
  if constexpr (Vectors > 1) {
    reduce_columns<Op, Vectors / 2>(reinterpret_cast<const std::byte*>(from), row_stride, rows,
                                    columns, reinterpret_cast<std::byte*>(to));
  }
}

inline ReduceMicrokernel find_reduction(ScalarOp op, DType type) {
  return with_arithmetic_type(type, [&]<typename T>(T*) -> ReduceMicrokernel {
    switch (op) {
      case ScalarOp::Add: return reduce_rows<ScalarOp::Add, Stored<T>>;
      case ScalarOp::Mul: return reduce_rows<ScalarOp::Mul, Stored<T>>;
      case ScalarOp::Min: return reduce_rows<ScalarOp::Min, Stored<T>>;
      case ScalarOp::Max: return reduce_rows<ScalarOp::Max, Stored<T>>;
      default: return nullptr;
    }
  });
}

inline ReduceMicrokernel find_column_reduction(ScalarOp op) {
  switch (op) {
    case ScalarOp::Add: return reduce_columns<ScalarOp::Add>;
    case ScalarOp::Mul: return reduce_columns<ScalarOp::Mul>;
    case ScalarOp::Min: return reduce_columns<ScalarOp::Min>;
    case ScalarOp::Max: return reduce_columns<ScalarOp::Max>;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace strobe::cpu

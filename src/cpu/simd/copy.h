#pragma once

#include "cpu/simd/shuffles.h"

// Copies between strided matrices: the loads, stores, broadcasts and transposes of every kernel.
namespace strobe::cpu {
namespace {

// xsimd transposes AVX-512 floats through memory, and AVX floats in registers.
#ifdef __AVX512F__
using Square = xsimd::batch<float, xsimd::avx2>;
#else
using Square = Floats;
#endif

// Elements are copied as their bits, whatever their type.
template <size_t Bytes>
struct BitsOf;
template <>
struct BitsOf<1> {
  using Type = uint8_t;
};
template <>
struct BitsOf<2> {
  using Type [[gnu::may_alias]] = uint16_t;
};
template <>
struct BitsOf<4> {
  using Type [[gnu::may_alias]] = float;
};
template <>
struct BitsOf<8> {
  using Type [[gnu::may_alias]] = uint64_t;
};

template <size_t Bytes>
struct Copy {
  using T = BitsOf<Bytes>::Type;

  static void row(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
    if (to_step == 1 && (from_step == 0 || from_step == 1)) {
      if constexpr (Bytes == 4) {
        dense_floats(from, from_step == 0, to, count);
      } else if (from_step == 1) {
        std::memcpy(to, from, count * Bytes);
      } else {
        const T value = *from;
        for (int64_t i = 0; i < count; ++i) to[i] = value;
      }
      return;
    }
    if (to_step == 1 && from_step == 2) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * 2];
      return;
    }
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }

  static void dense_floats(const float* from, bool repeats, float* to, int64_t count) {
    const Floats first(*from);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      (repeats ? first : Floats::load_unaligned(from + i)).store_unaligned(to + i);
    }
    if (i < count) store_part(to + i, repeats ? first : load_part(from + i, count - i), count - i);
  }

  static void rows(const T* from, Strides f, T* to, Strides t, int64_t rows, int64_t columns) {
    const bool dense = t.column == 1 && (f.column == 0 || f.column == 1);
    if (columns < rows && (!dense || columns <= 2)) {
      for (int64_t c = 0; c < columns; ++c) {
        row(from + c * f.column, f.row, to + c * t.column, t.row, rows);
      }
      return;
    }
    for (int64_t r = 0; r < rows && columns > 0; ++r) {
      row(from + r * f.row, f.column, to + r * t.row, t.column, columns);
    }
  }

  // Between `Count` planes, `plane` apart, and their elements side by side, as of an image's
  // colours.
  template <int Count>
  static void interleave(const T* __restrict from, int64_t plane, T* __restrict to,
                         int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      STROBE_UNROLLED_FOR(c, Count) to[i * Count + c] = from[c * plane + i];
    }
  }
  template <int Count>
  static void separate(const T* __restrict from, T* __restrict to, int64_t plane, int64_t length) {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      STROBE_UNROLLED_FOR(c, Count) to[c * plane + i] = from[i * Count + c];
    }
  }

  // For rows that are adjacent in `from` and columns that are adjacent in `to`.
  template <int Few = 4>
  static void transposed(const T* from, Strides f, T* to, Strides t, int64_t row_count,
                         int64_t columns) {
    if constexpr (Few > 1 && (Bytes == 1 || Bytes == 4)) {
      if (columns == Few && t.row == Few) return interleave<Few>(from, f.column, to, row_count);
      if (row_count == Few && f.column == Few) return separate<Few>(from, to, t.row, columns);
      transposed<Few - 1>(from, f, to, t, row_count, columns);
    } else if constexpr (Bytes == 4) {
      in_wide_squares(from, f, to, t, row_count, columns);
    } else if constexpr (Bytes == 2) {
      in_squares_of_halves(from, f, to, t, row_count, columns);
    } else {
      rows(from, f, to, t, row_count, columns);
    }
  }

  // Three perfect shuffles transpose eight rows of eight.
  static void transpose_halves(const T* from, int64_t from_step, T* to, int64_t to_step) {
    using Eight = xsimd::make_sized_batch_t<uint16_t, 8>;
    Eight now[8];
    STROBE_UNROLLED_FOR(i, 8) now[i] = Eight::load_unaligned(from + i * from_step);
    STROBE_UNROLLED_FOR(round, 3) {
      Eight next[8];
      STROBE_UNROLLED_FOR(i, 8) {
        next[i] = i % 2 == 0 ? xsimd::zip_lo(now[i / 2], now[i / 2 + 4])
                             : xsimd::zip_hi(now[i / 2], now[i / 2 + 4]);
      }
      STROBE_UNROLLED_FOR(i, 8) now[i] = next[i];
    }
    STROBE_UNROLLED_FOR(i, 8) now[i].store_unaligned(to + i * to_step);
  }

  // By way of a block whose rows are cache lines, since the planes of an image evict each other.
  static void in_squares_of_halves(const T* from, Strides f, T* to, Strides t, int64_t row_count,
                                   int64_t columns) {
    constexpr int64_t kSide = 8;
    constexpr int64_t kLine = 32;
    const int64_t whole_rows = row_count - row_count % kSide;
    const int64_t whole_columns = columns - columns % kSide;
    alignas(64) uint16_t block[kLine * kLine];
    for (int64_t left = 0; left < whole_columns; left += kLine) {
      const int64_t width = whole_columns - left < kLine ? whole_columns - left : kLine;
      for (int64_t top = 0; top < whole_rows; top += kLine) {
        const int64_t height = whole_rows - top < kLine ? whole_rows - top : kLine;
        for (int64_t c = 0; c < width; c += kSide) {
          for (int64_t r = 0; r < height; r += kSide) {
            transpose_halves(from + (left + c) * f.column + top + r, f.column,
                             block + r * kLine + c, kLine);
          }
        }
        for (int64_t r = 0; r < height; ++r) {
          for (int64_t c = 0; c < width; c += kSide)
            std::memcpy(to + (top + r) * t.row + left + c, block + r * kLine + c, kSide * Bytes);
        }
      }
    }
    if (whole_columns < columns && whole_rows > 0) {
      rows(from + whole_columns * f.column, f, to + whole_columns, t, whole_rows,
           columns - whole_columns);
    }
    if (whole_rows < row_count)
      rows(from + whole_rows, f, to + whole_rows * t.row, t, row_count - whole_rows, columns);
  }

  // For rows that would evict each other from the cache, since these move whole lines at once.
  static void in_wide_squares(const float* from, Strides f, float* to, Strides t, int64_t row_count,
                              int64_t columns) {
    constexpr int64_t kSetStride = 256;
    const bool share_sets = f.column % kSetStride == 0 || t.row % kSetStride == 0;
    if (kLanes == Square::size || !share_sets || row_count < kLanes || columns < kLanes)
      return in_squares(from, f, to, t, row_count, columns);
    const int64_t whole_rows = row_count - row_count % kLanes;
    const int64_t whole_columns = columns - columns % kLanes;
    for (int64_t c = 0; c < whole_columns; c += kLanes) {
      for (int64_t r = 0; r < whole_rows; r += kLanes)
        copy_transposed(from + c * f.column + r, f.column, to + r * t.row + c, t.row);
    }
    in_squares(from + whole_columns * f.column, f, to + whole_columns, t, whole_rows,
               columns - whole_columns);
    in_squares(from + whole_rows, f, to + whole_rows * t.row, t, row_count - whole_rows, columns);
  }

  static void in_squares(const float* from, Strides f, float* to, Strides t, int64_t row_count,
                         int64_t columns) {
    constexpr int64_t kSide = Square::size;
    const int64_t whole_rows = row_count - row_count % kSide;
    const int64_t whole_columns = columns - columns % kSide;
    for (int64_t c = 0; c < whole_columns; c += kSide) {
      for (int64_t r = 0; r < whole_rows; r += kSide) {
        Square square[kSide];
        for (int64_t i = 0; i < kSide; ++i) {
          square[i] = Square::load_unaligned(from + (c + i) * f.column + r);
        }
        xsimd::transpose(square, square + kSide);
        for (int64_t i = 0; i < kSide; ++i) square[i].store_unaligned(to + (r + i) * t.row + c);
      }
    }
    if (whole_columns < columns && whole_rows > 0) {
      rows(from + whole_columns * f.column, f, to + whole_columns, t, whole_rows,
           columns - whole_columns);
    }
    if (whole_rows < row_count) {
      rows(from + whole_rows, f, to + whole_rows * t.row, t, row_count - whole_rows, columns);
    }
  }

  static void matrix(const std::byte* from_bytes, Strides f, std::byte* to_bytes, Strides t,
                     int64_t row_count, int64_t columns) {
    const auto* from = reinterpret_cast<const T*>(from_bytes);
    auto* to = reinterpret_cast<T*>(to_bytes);
    if (f.row == f.column * columns && t.row == t.column * columns) {
      return row(from, f.column, to, t.column, row_count * columns);
    }
    if (f.row == 1 && t.column == 1 && f.column > 1) {
      return transposed(from, f, to, t, row_count, columns);
    }
    if (f.column == 1 && t.row == 1 && t.column > 1) {
      return transposed(from, {1, f.row}, to, {t.column, 1}, columns, row_count);
    }
    rows(from, f, to, t, row_count, columns);
  }
};

inline CopyMicrokernel find_copy(int64_t element_bytes) {
  switch (element_bytes) {
    case 1: return Copy<1>::matrix;
    case 2: return Copy<2>::matrix;
    case 4: return Copy<4>::matrix;
    default: return Copy<8>::matrix;
  }
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/storage.h"

// A few vectors of a matrix, which stay in registers while several operations are done to them.
namespace strobe::cpu {
namespace {

// Stretches up to this wide may end in part of a vector. With masks that costs nothing.
#ifdef __AVX512F__
constexpr int kMaxPartialWidth = 2;
#else
constexpr int kMaxPartialWidth = 1;
#endif

// Where `Rows` rows of `Width` vectors lie in each patch. The last of a row has `count` lanes.
template <int Rows, int Width>
struct Stretch {
  static constexpr int kVectors = Rows * Width;
  int64_t row, column, count;

  static int64_t lanes_of(int v, int64_t count) {
    return Width <= kMaxPartialWidth && v % Width == Width - 1 ? count : kLanes;
  }

  // The stretch in one patch. Vectors are numbered row by row.
  template <DType Type>
  struct Placed {
    std::byte* start;
    int64_t row_bytes, count;

    std::byte* at(int v) const {
      return start + v / Width * row_bytes + v % Width * kLanes * kBytesOf<Type>;
    }
    int64_t lanes(int v) const { return lanes_of(v, count); }
    float first_of_row(int v) const { return *reinterpret_cast<float*>(at(v - v % Width)); }
    Floats repeat(int v) const { return first_of_row(v); }
    Floats load(int v) const { return load_as_floats<Type>(at(v), lanes(v)); }
    void store(Floats values, int v) const { store_floats_as<Type>(at(v), values, lanes(v)); }
  };

  template <DType Type = DType::F32>
  Placed<Type> in(const Patch& patch) const {
    return {patch.data + (row * patch.strides.row + column * patch.strides.column) * kBytesOf<Type>,
            patch.strides.row * kBytesOf<Type>, count};
  }
  static bool is_one_number(const Patch& patch) {
    return patch.strides.column == 0 && (Rows == 1 || patch.strides.row == 0);
  }
};

// GCC keeps the values in registers only if no loop indexes them and no lambda can reach them.
template <int Vectors>
struct Held {
  Floats values[Vectors];

  template <int V = 0, typename Function>
  [[gnu::always_inline]] void update(Function function) {
    values[V] = function(values[V], V);
    if constexpr (V + 1 < Vectors) update<V + 1>(function);
  }

  template <DType Type = DType::F32, typename At>
  [[gnu::always_inline]] void store(At at, const Patch& patch) {
    update([to = at.template in<Type>(patch)](Floats a, int v) { return to.store(a, v), a; });
  }
};

}  // namespace
}  // namespace strobe::cpu

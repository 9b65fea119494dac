#pragma once

#include "cpu/simd/storage.h"

// The transforms of Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3) (Lavin and Gray, 2016), a vector
// of channels at a time. Each is one transform of a line, applied down and then across.
namespace strobe::cpu {
namespace {

template <int Side>
struct Line;

// Evaluates at 0, 1, -1 and infinity.
template <>
struct Line<2> {
  static void input(const Floats* d, Floats* to) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
  }
  static void filter(const Floats* g, Floats* to) {
    to[0] = g[0];
    to[1] = (g[0] + g[2] + g[1]) * 0.5F;
    to[2] = (g[0] + g[2] - g[1]) * 0.5F;
    to[3] = g[2];
  }
  static void output(const Floats* m, Floats* to) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] + m[3];
  }
};

// Evaluates at 0, a, -a, b, -b and infinity. These a and b round several times less than 1 and 2.
template <>
struct Line<4> {
  static constexpr float kA = 0.625F, kB = 1.5F;
  static constexpr float kAA = kA * kA, kBB = kB * kB;

  static Floats add(Floats sum, float factor, Floats x) {
    return xsimd::fma(Floats(factor), x, sum);
  }

  static void input(const Floats* d, Floats* to) {
    to[0] = add(add(d[4], -kAA - kBB, d[2]), kAA * kBB, d[0]);
    to[5] = add(add(d[5], -kAA - kBB, d[3]), kAA * kBB, d[1]);
    const auto at_pair = [&](float point, float other_squared, Floats* pair) {
      const Floats even = add(d[4], -other_squared, d[2]);
      const Floats odd = add(d[3], -other_squared, d[1]);
      pair[0] = add(even, point, odd);
      pair[1] = add(even, -point, odd);
    };
    at_pair(kA, kBB, to + 1);
    at_pair(kB, kAA, to + 3);
  }
  static void filter(const Floats* g, Floats* to) {
    to[0] = g[0] * (1 / (kAA * kBB));
    to[5] = g[2];
    const auto at_pair = [&](float point, float other_squared, Floats* pair) {
      const float factor = 1 / (2 * point * point * (point * point - other_squared));
      const Floats even = add(g[0], point * point, g[2]);
      pair[0] = add(even, point, g[1]) * factor;
      pair[1] = add(even, -point, g[1]) * factor;
    };
    at_pair(kA, kBB, to + 1);
    at_pair(kB, kAA, to + 3);
  }
  static void output(const Floats* m, Floats* to) {
    const Floats even_a = m[1] + m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_a = m[1] - m[2];
    const Floats odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = add(odd_a * kA, kB, odd_b);
    to[2] = add(even_a * kAA, kBB, even_b);
    to[3] = add(add(m[5], kAA * kA, odd_a), kBB * kB, odd_b);
  }
};

// Takes a square of `In` by read(row, column) to one of `Out` by write(row, column, value).
template <int In, int Out, auto Transform, typename Read, typename Write>
void transform_square(Read read, Write write) {
  Floats halfway[Out][In];
  Floats from[In];
  Floats to[Out];
  STROBE_UNROLLED_FOR(column, In) {
    STROBE_UNROLLED_FOR(row, In) from[row] = read(row, column);
    Transform(from, to);
    STROBE_UNROLLED_FOR(row, Out) halfway[row][column] = to[row];
  }
  STROBE_UNROLLED_FOR(row, Out) {
    Transform(halfway[row], to);
    STROBE_UNROLLED_FOR(column, Out) write(row, column, to[column]);
  }
}

template <int Side>
struct Winograd {
  static constexpr int kPatch = Side + 2;

  static auto to_points(float* points, int64_t stride) {
    return [=](int row, int column, Floats value) {
      value.store_aligned(points + (row * kPatch + column) * stride);
    };
  }

  template <DType Type>
  [[gnu::flatten]] static void input(const void* const* pixels, int64_t channels, float* points,
                                     int64_t point_stride) {
    for (int64_t at = 0; at < channels; at += kLanes) {
      const int64_t count = channels - at < kLanes ? channels - at : kLanes;
      transform_square<kPatch, kPatch, Line<Side>::input>(
          [&](int row, int column) {
            return load_as_floats<Type>(
                static_cast<const std::byte*>(pixels[row * kPatch + column]) + at * kBytesOf<Type>,
                count);
          },
          to_points(points + at, point_stride));
    }
  }

  [[gnu::flatten]] static void filters(const float* taps, int64_t count, float* points,
                                       int64_t point_stride) {
    for (int64_t at = 0; at < count; at += kLanes) {
      transform_square<3, kPatch, Line<Side>::filter>(
          [&](int row, int column) {
            return Floats::load_aligned(taps + (row * 3 + column) * count + at);
          },
          to_points(points + at, point_stride));
    }
  }

  [[gnu::flatten]] static void output(const float* points, int64_t point_stride, int64_t channels,
                                      float* out, Strides strides, int64_t rows, int64_t columns,
                                      const Head& head) {
    const Head end = head;  // A copy, which the stores cannot change.
    for (int64_t at = 0; at < channels; at += kLanes) {
      const int64_t count = channels - at < kLanes ? channels - at : kLanes;
      const Floats scale = end.scale != nullptr ? load_part(end.scale + at, count) : 1.0F;
      const Floats bias = end.bias != nullptr ? load_part(end.bias + at, count) : 0.0F;
      transform_square<kPatch, Side, Line<Side>::output>(
          [&](int row, int column) {
            return Floats::load_aligned(points + (row * kPatch + column) * point_stride + at);
          },
          [&](int row, int column, Floats sum) {
            if (row >= rows || column >= columns) return;
            const int64_t offset = row * strides.row + column * strides.column + at;
            sum = xsimd::fma(sum, scale, bias);
            if (end.addend != nullptr) sum += load_part(end.addend + offset, count);
            store_part(out + offset, clamped(sum, end.low, end.high), count);
          });
    }
  }
};

template <int Side>
WinogradTransforms transforms_of(DType input) {
  using Of = Winograd<Side>;
#ifdef __AVX512F__
  if (input == DType::BF16) return {Of::template input<DType::BF16>, Of::filters, Of::output};
#endif
  return {input == DType::F32 ? Of::template input<DType::F32> : nullptr, Of::filters, Of::output};
}

inline WinogradTransforms find_winograd(int64_t side, DType input) {
  return side == 2 ? transforms_of<2>(input) : transforms_of<4>(input);
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/stretch.h"

// From the sums of a tile, which are in the first-level cache, to results of any type.
namespace strobe::cpu {
namespace {

// The compiler would fuse a product with the sum after it, which a kernel of the same maps does
// not.
[[gnu::always_inline]] inline Floats rounded_product(Floats a, Floats b) {
  Floats::register_type product = a * b;
#ifdef __aarch64__
  __asm__("" : "+w"(product));
#else
  __asm__("" : "+v"(product));
#endif
  return product;
}

// What is the same in all rows, for `Width` vectors of columns.
template <int Width>
struct ColumnTerms {
  [[gnu::always_inline]] ColumnTerms(const Finish& job, int64_t column, int64_t last_lanes) {
    const ZeroPoints& zeros = job.zeros;
    STROBE_UNROLLED_FOR(v, Width) {
      const int64_t at = column + v * kLanes;
      const int64_t count = Stretch<1, Width>::lanes_of(v, last_lanes);
      offset[v] = job.integer_bias ? load_part(job.integer_bias + at, count) : Words(0);
      if (zeros.column_sums) offset[v] -= load_part(zeros.column_sums + at, count) * zeros.left;
      if (zeros.row_sums) offset[v] += right_zeros(zeros, at, count) * zeros.left * zeros.depth;
      scale[v] = job.head.scale ? load_part(job.head.scale + at, count) : Floats(job.factor);
      bias[v] = job.head.bias ? load_part(job.head.bias + at, count) : Floats(-0.0F);
      if (job.folds_step) scale[v] *= 1 / job.step, bias[v] *= 1 / job.step;
    }
  }

  static Words right_zeros(const ZeroPoints& zeros, int64_t at, int64_t count) {
    return (zeros.right ? load_part(zeros.right + at, count) : Words(0)) + zeros.right_shift;
  }

  Words offset[Width];
  Floats scale[Width], bias[Width];
};

template <DType Type, typename At>
[[gnu::always_inline]] inline void add_addend(Held<At::kVectors>& held, At at, const Finish& job) {
  auto* start = reinterpret_cast<std::byte*>(const_cast<float*>(job.head.addend));
  held.update([from = at.template in<Type>({start, {job.addend_stride, 1}})](Floats x, int v) {
    return x + from.load(v);
  });
}

template <int Rows, int Width>
[[gnu::flatten, gnu::noinline]] void finish_columns(const Finish& given, int64_t row,
                                                    int64_t column, int64_t count) {
  const Finish job = given;  // A copy, which the stores cannot change.
  const ColumnTerms<Width> terms(job, column, count);
  const Patch out{job.out, {job.out_stride, 1}};
  const bool clamps = job.head.low != -kInfinity || job.head.high != kInfinity;
  const Floats inverse(1 / job.step);
  const Floats lowest = inverse * job.head.low;
  const Floats highest = inverse * job.head.high;
  for (; row + Rows <= job.rows; row += Rows) {
    const Stretch<Rows, Width> at{row, column, count};
    Held<Rows * Width> held{};
    held.update([&](Floats, int v) {
      return Floats::load_aligned(job.sums + (row + v / Width) * job.sums_stride + column +
                                  v % Width * kLanes);
    });
    if (job.are_integers) {
      held.update(
          [&](Floats x, int v) { return as_floats(as_words(x) + terms.offset[v % Width]); });
      if (job.zeros.row_sums) {
        held.update([&](Floats x, int v) {
          const Words zeros =
              terms.right_zeros(job.zeros, column + v % Width * kLanes, at.lanes_of(v, count));
          return as_floats(as_words(x) - zeros * job.zeros.row_sums[(row + v / Width) * kLanes]);
        });
      }
      if (job.type == DType::I32) {
        held.store(at, out);
        continue;
      }
      held.update([](Floats x, int) { return xsimd::to_float(as_words(x)); });
    }
    if (job.folds_step) {
      held.update([&, to = at.template in<DType::U8>(out)](Floats x, int v) {
        const Floats steps = xsimd::fma(x, terms.scale[v % Width], terms.bias[v % Width]);
        store_low<1>(to.at(v),
                     xsimd::nearbyint_as_int(at_most(at_least(steps, lowest), highest)) + job.zero,
                     to.lanes(v));
        return x;
      });
      continue;
    }
    held.update([&](Floats x, int v) {
      return rounded_product(x, terms.scale[v % Width]) + terms.bias[v % Width];
    });
    if (job.head.addend) {
      job.addend_type == DType::F32 ? add_addend<DType::F32>(held, at, job)
                                    : add_addend<DType::BF16>(held, at, job);
    }
    if (clamps) held.update([&](Floats x, int) { return clamped(x, job.head.low, job.head.high); });
    if (job.type == DType::F32) {
      held.store(at, out);
    } else if (job.type == DType::BF16) {
      held.template store<DType::BF16>(at, out);
    } else {
      held.update([&, to = at.template in<DType::U8>(out)](Floats x, int v) {
        const Floats steps = finite_quotient(x, job.step, inverse);
        store_low<1>(to.at(v), xsimd::nearbyint_as_int(steps) + job.zero, to.lanes(v));
        return x;
      });
    }
  }
  if constexpr (Rows > 1) {
    if (row < job.rows) finish_columns<1, Width>(given, row, column, count);
  }
}

inline void finish(const Finish& job) {
  int64_t column = 0;
  if constexpr (kTileVectors == 4) {
    for (; column + 4 * kLanes <= job.columns; column += 4 * kLanes)
      (job.rows == 1 ? finish_columns<1, 4> : finish_columns<2, 4>)(job, 0, column, kLanes);
  }
  const int64_t fewest = kMaxPartialWidth < 2 ? 2 * kLanes : kLanes + 1;
  for (; column + fewest <= job.columns; column += 2 * kLanes) {
    const int64_t left = job.columns - column - kLanes;
    finish_columns<kTileVectors, 2>(job, 0, column, left < kLanes ? left : kLanes);
  }
  for (; column < job.columns; column += kLanes) {
    const int64_t left = job.columns - column;
    finish_columns<2 * kTileVectors, 1>(job, 0, column, left < kLanes ? left : kLanes);
  }
}

inline Extremes find_extremes(const float* matrix, int64_t stride, int64_t rows, int64_t columns) {
  Floats lows[2] = {kInfinity, kInfinity};
  Floats highs[2] = {-kInfinity, -kInfinity};
  Floats::batch_bool_type nans(false);
  const auto take = [&](int v, Floats x) {
    lows[v] = xsimd::min(lows[v], x), highs[v] = xsimd::max(highs[v], x);
    nans = nans | xsimd::isnan(x);
  };
  for (; rows > 0; --rows, matrix += stride) {
    int64_t at = 0;
    for (; at + 2 * kLanes <= columns; at += 2 * kLanes) {
      STROBE_UNROLLED_FOR(v, 2) take(v, Floats::load_unaligned(matrix + at + v * kLanes));
    }
    for (; at + kLanes <= columns; at += kLanes) take(0, Floats::load_unaligned(matrix + at));
    for (; at < columns; ++at) take(1, matrix[at]);
  }
  return {xsimd::reduce_min(xsimd::min(lows[0], lows[1])),
          xsimd::reduce_max(xsimd::max(highs[0], highs[1])), xsimd::any(nans)};
}

inline void look_up(const uint8_t* table, uint8_t* bytes, int64_t stride, int64_t rows,
                    int64_t columns) {
  if (stride == columns) columns *= rows, rows = 1;
#if defined(__AVX512F__)
  // As 128 pairs, in which each half of a lane looks up both of its bytes in turn.
  __m512i parts[4];
  STROBE_UNROLLED_FOR(i, 4) parts[i] = _mm512_loadu_si512(table + i * int64_t{64});
  const auto entries = [&](__m512i codes) {
    const __m512i pairs = _mm512_srli_epi16(codes, 1);
    const __m512i found =
        _mm512_mask_blend_epi16(_mm512_test_epi16_mask(codes, _mm512_set1_epi16(128)),
                                _mm512_permutex2var_epi16(parts[0], pairs, parts[1]),
                                _mm512_permutex2var_epi16(parts[2], pairs, parts[3]));
    return _mm512_mask_srli_epi16(found, _mm512_test_epi16_mask(codes, _mm512_set1_epi16(1)), found,
                                  8);
  };
#elif defined(__aarch64__)
  uint8x16x4_t parts[4];
  STROBE_UNROLLED_FOR(i, 4) parts[i] = vld1q_u8_x4(table + i * int64_t{64});
#endif
  for (; rows > 0; --rows, bytes += stride) {
    int64_t at = 0;
#if defined(__AVX512F__)
    for (; at < columns; at += 64) {
      const __mmask64 mask = columns - at < 64 ? (uint64_t{1} << (columns - at)) - 1 : ~uint64_t{0};
      const __m512i codes = _mm512_maskz_loadu_epi8(mask, bytes + at);
      const __m512i odd = _mm512_slli_epi16(entries(_mm512_srli_epi16(codes, 8)), 8);
      _mm512_mask_storeu_epi8(bytes + at, mask,
                              _mm512_mask_blend_epi8(0xAAAA'AAAA'AAAA'AAAA, entries(codes), odd));
    }
#elif defined(__aarch64__)
    for (; at + 16 <= columns; at += 16) {
      const uint8x16_t codes = vld1q_u8(bytes + at);
      uint8x16_t found = codes;
      STROBE_UNROLLED_FOR(i, 4)
      found = vqtbx4q_u8(found, parts[i], vsubq_u8(codes, vdupq_n_u8(i * 64)));
      vst1q_u8(bytes + at, found);
    }
#endif
    for (; at < columns; ++at) bytes[at] = table[bytes[at]];
  }
}

}  // namespace
}  // namespace strobe::cpu

#pragma once

#include "cpu/simd/storage.h"

// Depthwise convolution, a vector of channels by several outputs of a line at a time. Each pixel of
// input is loaded once for all the taps of a run that meet it.
namespace strobe::cpu {
namespace {

constexpr int kDepthwiseOutputs = kTileVectors == 4 ? 14 : 7;

// How taps of one type are multiplied, for the vector of channels from `channel` on.
template <DType Type>
struct FloatTaps {
  using Sum = Floats;
  static constexpr int64_t kBytes = kBytesOf<Type>;

  FloatTaps(const DepthwiseLine& line, int64_t channel, int64_t count)
      : head(line.head), channel(channel), count(count) {}

  Floats input(const std::byte* from) const { return load_as_floats<Type>(from, count); }
  Floats filter(const std::byte* from) const { return input(from); }
  static Floats add(Floats sum, Floats x, Floats weight) { return xsimd::fma(x, weight, sum); }

  auto finisher() const {
    return [scale = head.scale ? load_part(head.scale + channel, count) : Floats(1.0F),
            bias = head.bias ? load_part(head.bias + channel, count) : Floats(-0.0F),
            low = Floats(head.low), high = Floats(head.high)](Floats sum) {
      return at_most(at_least(xsimd::fma(sum, scale, bias), low), high);
    };
  }

  const Head& head;
  int64_t channel, count;
};

// `Stride` is 0 if only the line knows it. Bit i of `inside` says that the i-th pixel from that of
// the first output is needed, and is not padding.
template <typename Taps, int RunTaps, int Stride>
[[gnu::always_inline]] inline void convolve_vector(const DepthwiseLine& line,
                                                   const uint64_t* inside, int64_t first,
                                                   int64_t outputs, int64_t at, int64_t count) {
  using Sum = Taps::Sum;
  constexpr int kStep = Stride > 0 ? Stride : 1;
  const Taps taps(line, at, count);
  const int64_t pixel_bytes = line.pitch * Taps::kBytes;
  const int64_t step = Stride > 0 ? pixel_bytes : pixel_bytes * line.stride;
  const int64_t channel_bytes = (line.channel + at) * Taps::kBytes;
  Sum sums[kDepthwiseOutputs];
  _Pragma("GCC unroll 32") for (Sum& sum : sums) sum = Sum(0);
  for (int64_t index = 0; index < line.run_count; ++index) {
    const TapRun& run = line.runs[index];
    Sum weights[RunTaps];
    STROBE_UNROLLED_FOR(t, RunTaps)
    weights[t] = taps.filter(run.filters + t * pixel_bytes + channel_bytes);
    int64_t offset = (run.left + first * line.stride) * pixel_bytes + channel_bytes;
    const uint64_t needed = inside[index];
    const std::byte* const start = run.line;
    _Pragma("GCC unroll 32") for (int i = 0; i < (kDepthwiseOutputs - 1) * kStep + RunTaps;
                                  ++i, offset += step) {
      if (__builtin_expect((needed >> i & 1) == 0, 0)) continue;
      const Sum pixel = taps.input(start + offset);
      STROBE_UNROLLED_FOR(t, RunTaps) {
        const int x = (i - t) / kStep;
        if (i >= t && (i - t) % kStep == 0 && x < kDepthwiseOutputs)
          sums[x] = Taps::add(sums[x], pixel, weights[t]);
      }
    }
  }
  const auto finished = taps.finisher();
  const int64_t out_stride = line.out_stride;
  const int64_t start = (first - line.first) * out_stride + at;
#ifdef STROBE_HAS_BFLOAT16_DOT
  if (Taps::kBytes == 2 && line.stores_halves) {
    auto* halves = reinterpret_cast<std::byte*>(line.out) + start * 2;
    STROBE_UNROLLED_FOR(x, kDepthwiseOutputs) {
      if (x < outputs) store_bfloat16(halves + x * out_stride * 2, finished(sums[x]), count);
    }
    return;
  }
#endif
  float* out = line.out + start;
  STROBE_UNROLLED_FOR(x, kDepthwiseOutputs) {
    if (x < outputs) store_part(out + x * out_stride, finished(sums[x]), count);
  }
}

template <typename Taps, int RunTaps, int Stride>
[[gnu::flatten]] void convolve_line(const DepthwiseLine& line) {
  const int64_t end = line.first + line.outputs;
  const int64_t step = Stride > 0 ? 1 : line.stride;
  const std::byte* ahead = line.prefetch;
  const std::byte* asked = ahead;
  for (int64_t first = line.first; first < end; first += kDepthwiseOutputs) {
    const int64_t outputs = end - first < kDepthwiseOutputs ? end - first : kDepthwiseOutputs;
    const int64_t reach = (outputs - 1) * (Stride > 0 ? Stride : 1) + RunTaps;
    const auto before = [&](int64_t distance) {
      const int64_t steps = distance <= 0 ? 0 : step == 1 ? distance : (distance + step - 1) / step;
      return (uint64_t{1} << (steps < reach ? steps : reach)) - 1;
    };
    uint64_t inside[kMaxTapRuns];
    for (int64_t index = 0; index < line.run_count; ++index) {
      const int64_t left = line.runs[index].left + first * line.stride;
      inside[index] = before(line.pixels - left) & ~before(-left);
    }
    const auto prefetch = [&] {
      const std::byte* const stop = ahead + outputs * line.prefetch_step;
      for (; asked < stop; asked += 64) __builtin_prefetch(asked, 0, 2);
      ahead = stop;
    };
    int64_t at = 0;
#ifndef __AVX512F__
    for (; at + kLanes <= line.channels; at += kLanes) {
      prefetch();
      convolve_vector<Taps, RunTaps, Stride>(line, inside, first, outputs, at, kLanes);
    }
#endif
    for (; at < line.channels; at += kLanes) {
      const int64_t count = line.channels - at < kLanes ? line.channels - at : kLanes;
      prefetch();
      convolve_vector<Taps, RunTaps, Stride>(line, inside, first, outputs, at, count);
    }
  }
}

template <typename Taps>
DepthwiseMicrokernel find_depthwise(int64_t taps, int64_t stride) {
  if (taps == 3 && stride == 1) return {3, convolve_line<Taps, 3, 1>};
  if (taps == 3 && stride == 2) return {3, convolve_line<Taps, 3, 2>};
  if (taps == 5 && stride == 1) return {5, convolve_line<Taps, 5, 1>};
  if (taps == 5 && stride == 2) return {5, convolve_line<Taps, 5, 2>};
  if (taps == 7 && stride == 1) return {7, convolve_line<Taps, 7, 1>};
  return {1, convolve_line<Taps, 1, 0>};
}

}  // namespace
}  // namespace strobe::cpu

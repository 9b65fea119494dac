#pragma once

#include "cpu/simd/elementary.h"

// The softmax of attention, taken a run of keys at a time (Milakov and Gimelshein, 2018).
namespace strobe::cpu {
namespace {

// Scales a row, adds its bias, fills its last vector with minus infinity, and returns its maximum.
// That may pass over a NaN, which reaches the total anyway.
inline float bias_row(const Scores& scores, int64_t row) {
  float* values = scores.values + row * scores.stride;
  const float* bias = scores.bias != nullptr ? scores.bias + row * scores.bias_stride : nullptr;
  const bool hides = scores.hidden != nullptr;
  const Floats hidden(hides ? *scores.hidden : 0.0F);
  const Floats scale(scores.scale);
  const int64_t keys = scores.keys;
  Floats peak(-kInfinity);
  const auto score_at = [&](int64_t at, int64_t count, const float* terms) {
    const Floats product = load_part(values + at, count);
    if (terms == nullptr) return product * scale;
    const Floats added = load_part(terms + at, count);
    const Floats score = xsimd::fma(product, scale, added);
    return hides ? xsimd::select(added == -kInfinity, hidden, score) : score;
  };
  const auto take = [&](int64_t at, Floats score) {
    score.store_aligned(values + at);
    peak = at_least(peak, score);
  };
  const int64_t first = row + scores.lowest;
  const int64_t end = row + scores.highest < keys ? row + scores.highest + 1 : keys;
  const auto take_part = [&](int64_t at) {
    const auto lanes_before = [&](int64_t key) {
      return (uint64_t{1} << (key < at ? 0 : key - at < kLanes ? key - at : kLanes)) - 1;
    };
    const int64_t count = keys - at < kLanes ? keys - at : kLanes;
    const auto fill = [&](Floats score, uint64_t lanes, const float* terms) {
      if (lanes == 0) return score;
      return xsimd::select(Floats::batch_bool_type::from_mask(lanes), score_at(at, count, terms),
                           score);
    };
    const Floats seen = fill(Floats(-kInfinity), lanes_before(end) & ~lanes_before(first), bias);
    take(at,
         scores.beyond ? fill(seen, lanes_before(keys) & ~lanes_before(end), scores.beyond) : seen);
  };
  int64_t at = 0;
  for (; at < first && at < keys; at += kLanes) take_part(at);
  for (; at + kLanes <= end; at += kLanes) take(at, score_at(at, kLanes, bias));
  for (; at < keys; at += kLanes) take_part(at);
  return xsimd::reduce_max(peak);
}

// The same for a row that has nothing to add or to hide, which is left unscaled.
inline float peak_of_plain_row(const Scores& scores, int64_t row) {
  float* values = scores.values + row * scores.stride;
  Floats peaks[2] = {-kInfinity, -kInfinity};
  int64_t at = 0;
  for (; at + 2 * kLanes <= scores.keys; at += 2 * kLanes) {
    STROBE_UNROLLED_FOR(v, 2)
    peaks[v] = at_least(peaks[v], Floats::load_aligned(values + at + v * kLanes));
  }
  for (; at < scores.keys; at += kLanes) {
    const uint64_t lanes = (uint64_t{1} << (scores.keys - at)) - 1;
    const Floats score =
        xsimd::select(Floats::batch_bool_type::from_mask(lanes & ((1U << kLanes) - 1)),
                      Floats::load_aligned(values + at), Floats(-kInfinity));
    score.store_aligned(values + at);
    peaks[0] = at_least(peaks[0], score);
  }
  return xsimd::reduce_max(at_least(peaks[0], peaks[1])) * scores.scale;
}

struct ExactWeights {
  // Whether it takes a scale other than 1.
  static constexpr bool kScales = false;

  // Stores and returns exp(score * scale - peak), for the scores from `at` on.
  static Floats store(float* row, int64_t at, Floats, Floats peak) {
    const Floats weight = exponential(Floats::load_aligned(row + at) - peak);
    weight.store_aligned(row + at);
    return weight;
  }
};

template <typename Weights>
[[gnu::flatten]] void weigh(const Scores& scores) {
  const bool is_plain = Weights::kScales && scores.bias == nullptr && scores.scale > 0 &&
                        scores.lowest + scores.rows <= 1 && scores.highest + 1 >= scores.keys;
  // A row that is all minus infinity so far has weights of 0.
  const auto shift = [&](int64_t row) {
    return scores.peaks[row] == -kInfinity ? 0 : scores.peaks[row];
  };
  for (int64_t row = 0; row < scores.rows; ++row) {
    const float before = scores.peaks[row];
    const float now = is_plain ? peak_of_plain_row(scores, row) : bias_row(scores, row);
    scores.peaks[row] = now > before ? now : before;
    scores.fading[row] = before - shift(row);
  }
  for (int64_t row = 0; row < scores.rows; row += kLanes) {
    const int64_t count = scores.rows - row < kLanes ? scores.rows - row : kLanes;
    store_part(scores.fading + row, exponential(load_part(scores.fading + row, count)), count);
  }
  const int64_t keys = scores.keys;
  const Floats scale(is_plain ? scores.scale : 1);
  for (int64_t row = 0; row < scores.rows; ++row) {
    float* values = scores.values + row * scores.stride;
    const Floats peak(shift(row));
    Floats total(0.0F);
    for (int64_t at = 0; at < keys; at += kLanes) {
      total += Weights::store(values, at, scale, peak);
    }
    scores.totals[row] = scores.totals[row] * scores.fading[row] + xsimd::reduce_add(total);
  }
}

}  // namespace
}  // namespace strobe::cpu

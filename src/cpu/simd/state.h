#pragma once

#include "cpu/simd/vector.h"

// The state of linear attention.
namespace strobe::cpu {
namespace {

// With `IsPart`, the one vector has only `count` columns.
template <int Vectors, bool IsPart>
void update_columns(const StateUpdate& s, int64_t at, int64_t count) {
  const auto load = [&](const float* row, int v) {
    return IsPart ? load_part(row + at, count) : Floats::load_unaligned(row + at + v * kLanes);
  };
  const auto store = [&](float* row, int v, Floats x) {
    IsPart ? store_part(row + at, x, count) : x.store_unaligned(row + at + v * kLanes);
  };
  Floats update[Vectors];
  Floats answer[Vectors];
  Floats recalled[Vectors];
  STROBE_UNROLLED_FOR(v, Vectors) {
    update[v] = load(s.update, v);
    answer[v] = recalled[v] = 0.0F;
  }
  const StateUpdate own = s;  // The stores could change `s`, for all that the compiler knows.
  for (int64_t row = 0; row < own.rows; ++row) {
    const Floats decay(own.decays[row]);
    const Floats key(own.key[row]);
    const Floats query(own.query[row]);
    const Floats probe(own.probe[row]);
    STROBE_UNROLLED_FOR(v, Vectors) {
      const Floats next =
          xsimd::fma(key, update[v], decay * load(own.from + row * own.from_stride, v));
      store(own.to + row * own.to_stride, v, next);
      answer[v] = xsimd::fma(query, next, answer[v]);
      recalled[v] = xsimd::fma(probe, next, recalled[v]);
    }
  }
  STROBE_UNROLLED_FOR(v, Vectors) {
    store(s.answer, v, answer[v]);
    store(s.recalled, v, recalled[v]);
  }
}

inline void update_state(const StateUpdate& s) {
  int64_t at = 0;
  for (; at + kTileVectors * kLanes <= s.columns; at += kTileVectors * kLanes)
    update_columns<kTileVectors, false>(s, at, kLanes);
  for (; at < s.columns; at += kLanes)
    update_columns<1, true>(s, at, s.columns - at < kLanes ? s.columns - at : kLanes);
}

}  // namespace
}  // namespace strobe::cpu

// What the kernels for a plan::AttentionCall share, and the generic one.

template <typename T>
struct Matrix {
  T* start;
  i64 row_stride, column_stride;

  DEVICE T* at(i64 row, i64 column) const {
    return start + row * row_stride + column * column_stride;
  }
};

DEVICE f32 no_score() { return __uint_as_float(0xFF800000); }
// Finite, so that keys of minus infinity weigh nothing and are not NaN.
constexpr f32 kLowestPeak = -3.40282347e38f;

enum class Bias { None, Adds, Hides };

struct Scoring {
  f32 scale;
  f32 hidden;       // With Bias::Hides, the score where the bias is minus infinity.
  f32 least_total;  // 1 makes a row of minus infinity zeros, and 0 makes it NaN.

  template <Bias Biased>
  DEVICE f32 score(f32 product, f32 bias) const {
    if (Biased == Bias::None) return product * scale;
    return Biased == Bias::Hides && bias == no_score() ? hidden : fmaf(product, scale, bias);
  }
};

// A warp takes one row through the keys, of which each lane scores one at a time. `k` has a row for
// each key.
template <int Depth, int ValueDepth, Bias Biased, typename T>
DEVICE void generic_attention(Matrix<const T> q, Matrix<const T> k, Matrix<const T> v,
                              Matrix<const f32> bias, Matrix<T> out, i64 rows, i64 keys,
                              i64 first_row, Scoring scoring) {
  constexpr int kTrips = (ValueDepth + 31) / 32;
  const i64 row = first_row + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (row >= rows) return;
  f32 sums[kTrips] = {};
  f32 total = 0;
  f32 peak = kLowestPeak;
  for (i64 first = 0; first < keys; first += 32) {
    f32 score = no_score();
    if (const i64 key = first + lane; key < keys) {
      f32 product = 0;
      for (int i = 0; i < Depth; ++i) {
        product = fmaf(convert<f32>(*q.at(row, i)), convert<f32>(*k.at(key, i)), product);
      }
      score = scoring.score<Biased>(product, Biased == Bias::None ? 0 : *bias.at(row, key));
    }
    const f32 higher =
        combine_neighbours<32, 32>(fmaxf(peak, score), [](f32 a, f32 b) { return fmaxf(a, b); });
    const f32 fade = decay(peak - higher);
    const f32 own_weight = decay(score - higher);
    peak = higher;
    total = fmaf(total, fade, own_weight);
    UNROLLED(t, kTrips) sums[t] *= fade;
    ROLLED(j, Min(keys - first, 32LL)) {
      const f32 weight = __shfl_sync(0xFFFFFFFF, own_weight, j);
      UNROLLED(t, kTrips) {
        const int column = Min(t * 32 + lane, ValueDepth - 1);
        sums[t] = fmaf(weight, convert<f32>(*v.at(first + j, column)), sums[t]);
      }
    }
  }
  const f32 factor = 1 / fmaxf(sum_of_lanes<32>(total), scoring.least_total);
  UNROLLED(t, kTrips) {
    if (t * 32 + lane < ValueDepth) *out.at(row, t * 32 + lane) = convert<T>(sums[t] * factor);
  }
}

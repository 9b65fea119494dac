// Compiled once for each kind of dot product, under the same rules as microkernels.cpp.

#include "cpu/simd/depthwise.h"
#include "cpu/simd/dot_tile.h"
#include "cpu/simd/nibbles.h"
#include "cpu/simd/softmax.h"

namespace strobe::cpu {
namespace {

// As FloatTaps. A weight's upper half is zero, so a pair of products is just one.
template <bool IsCentred>
struct ByteTaps {
  using Sum = Words;
  static constexpr int64_t kBytes = 1;

  ByteTaps(const DepthwiseLine& line, int64_t channel, int64_t count)
      : flip(line.flips ? 0x80 : 0),
        left(line.zeros.left),
        right((line.zeros.right ? load_part(line.zeros.right + channel, count) : Words(0)) +
              line.zeros.right_shift),
        count(count) {}

  Words input(const std::byte* from) const {
    const Words codes = load_unsigned<1>(from, count);
    return IsCentred ? codes : (codes ^ flip) - left;
  }
#ifdef __aarch64__
  Words filter(const std::byte* from) const { return load_signed_bytes(from, count) - right; }
  static Words add(Words sum, Words x, Words weight) { return vmlaq_s32(sum, x, weight); }
#else
  Words filter(const std::byte* from) const {
    return (load_signed_bytes(from, count) - right) & 0xFFFF;
  }
  static Words add(Words sum, Words x, Words weight) { return add_pairs(sum, x, weight); }
#endif
  static auto finisher() { return as_floats; }

  Words flip, left, right;
  int64_t count;
};

#ifdef STROBE_HAS_BFLOAT16_DOT
// As ExactWeights. The polynomial is within 2e-4, which is a twentieth of a step of bfloat16.
struct BFloat16Weights {
  static constexpr bool kScales = true;

  static Floats store(float* row, int64_t at, Floats scale, Floats peak) {
    const Floats power =
        xsimd::fms(Floats::load_aligned(row + at), scale, peak) * std::numbers::log2e_v<float>;
    const Floats fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    const Floats factor = polynomial(fraction, 1, 0.695116786F, 0.227644991F, 0.0770670420F);
    // A subnormal weight would be slow to make.
    const Floats weight = _mm512_maskz_scalef_ps(
        _mm512_cmp_ps_mask(power, Floats(-125.0F), _CMP_NLT_UQ), factor, power);
    store_bfloat16(reinterpret_cast<std::byte*>(row + at / 2), weight, kLanes);
    return weight;
  }
};
#endif

}  // namespace

constinit const DotProducts STROBE_SIMD_TABLE{
    .bytes = {ByteDot::kLeft, ByteDot::kRows, kLanes * kTileVectors, Packing::Words, run_byte_tile},
    .depthwise_bytes = find_depthwise<ByteTaps<false>>,
    .depthwise_centred_bytes = find_depthwise<ByteTaps<true>>,
    .multiply_nibbles = multiply_nibbles<>,
#ifdef STROBE_HAS_BFLOAT16_DOT
    .bfloat16 = {DType::BF16, kTileRows, kLanes * kTileVectors, Packing::Words,
                 run_dot_tile<BFloat16Dot, false>},
    .depthwise_bfloat16 = find_depthwise<FloatTaps<DType::BF16>>,
    .weigh_bfloat16 = weigh<BFloat16Weights>,
#endif
};

}  // namespace strobe::cpu

// The microkernels for bytes and halves against plain loops, on each instruction set. These need no
// ORT, so they also run under an emulator.

#include <gmock/gmock.h>

#include <random>

#include "cpu/instruction_set.h"
#include "run_stage.h"

namespace strobe::test {
namespace {

// x is quantised in steps of 1/128 around code 131, so that it takes nearly all codes.
class DotProductsTest : public testing::TestWithParam<const cpu::Microkernels*> {
 protected:
  static constexpr int kZero = 131;
  using Dims = std::vector<int64_t>;

  static int centred_code(float x) {
    return std::min(static_cast<int>(std::nearbyint(x * 128)), 255 - kZero);
  }

  std::vector<uint8_t> random_bytes(int64_t count) {
    std::vector<uint8_t> bytes(count);
    for (uint8_t& each : bytes) each = static_cast<uint8_t>(random_());
    return bytes;
  }

  int byte(const std::string& name, int code) {
    return model_.constant(name, DType::U8, {}, std::vector{static_cast<uint8_t>(code)});
  }

  int quantized_x() {
    return model_.node("q", "QuantizeLinear", {x_, model_.scalar("step", 1.0F / 128), zero_}, {},
                       DType::U8);
  }

  int cast(const std::string& name, int from, DType type) {
    const int64_t code = type == DType::F32 ? 1 : type == DType::F16 ? 10 : 16;
    return model_.node(name, "Cast", {from}, {{"to", code}}, type);
  }

  std::vector<float> result(int output, const Dims& shape, const std::string& precision = "exact") {
    runtime::Stage stage(cpu_session({.precision = precision, .cpu_isa = GetParam()->name}),
                         model_.finish(output));
    return run(stage, shape);
  }

  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  ModelBuilder model_;
  int x_ = model_.input("x");
  int zero_ = byte("zero", kZero);
};

TEST_P(DotProductsTest, MatMulOfBytesIsExact) {
  constexpr int64_t kRows = 17;
  constexpr int64_t kDepth = 203;
  constexpr int64_t kColumns = 83;
  constexpr int kWeightZero = 7;
  const std::vector<float> a = wave(kRows * kDepth);
  const std::vector<uint8_t> b = random_bytes(kDepth * kColumns);
  std::vector<float> expected;
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    int sum = 0;
    for (int64_t k = 0; k < kDepth; ++k)
      sum += centred_code(a[i / kColumns * kDepth + k]) *
             (b[k * kColumns + i % kColumns] - kWeightZero);
    expected.push_back(static_cast<float>(sum));
  }
  const int sums =
      model_.node("sums", "MatMulInteger",
                  {quantized_x(), model_.constant("b", DType::U8, {kDepth, kColumns}, b), zero_,
                   byte("b_zero", kWeightZero)},
                  {}, DType::I32);
  EXPECT_EQ(result(cast("y", sums, DType::F32), {kRows, kDepth}), expected);
}

TEST_P(DotProductsTest, DepthwiseBytesThroughATable) {
  constexpr int64_t kChannels = 19;
  constexpr int64_t kLength = 23;
  const std::vector<float> x = wave(kChannels * kLength);
  const std::vector<uint8_t> w = random_bytes(kChannels * 3);
  std::vector<float> expected;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    int sum = 0;
    for (int64_t tap = 0; tap < 3; ++tap) {
      const int64_t at = i % kLength + tap - 1;
      if (at >= 0 && at < kLength)
        sum += centred_code(x[i + tap - 1]) * (w[i / kLength * 3 + tap] - kZero);
    }
    const float steps =
        std::clamp<float>(std::nearbyint(static_cast<float>(sum) / 128), -kZero, 255 - kZero);
    expected.push_back(std::min<float>(std::abs(steps), 255 - kZero) + kZero);
  }
  const int one = model_.scalar("one", 1);
  const int codes =
      model_.node("codes", "QLinearConv",
                  {quantized_x(), one, zero_, model_.constant("w", DType::U8, {kChannels, 1, 3}, w),
                   one, zero_, model_.scalar("coarse", 128), zero_},
                  {{"group", kChannels}, {"pads", Dims{1, 1}}}, DType::U8);
  const int sizes =
      model_.node("sizes", "Abs", {model_.node("reals", "DequantizeLinear", {codes, one, zero_})});
  const int again = model_.node("again", "QuantizeLinear", {sizes, one, zero_}, {}, DType::U8);
  // A view keeps the last cast out of the epilogue.
  const int joined =
      model_.node("joined", "Concat", {again, again}, {{"axis", int64_t{0}}}, DType::U8);
  std::vector<float> got = result(cast("y", joined, DType::F32), {1, kChannels, kLength});
  got.resize(expected.size());
  EXPECT_EQ(got, expected);
}

TEST_P(DotProductsTest, NibblesByRoundedRows) {
  constexpr int64_t kRows = 11;
  constexpr int64_t kDepth = 96;
  constexpr int64_t kColumns = 37;
  const std::vector<float> a = wave(kRows * kDepth);
  const std::vector<uint8_t> b = random_bytes(kColumns * kDepth / 2);
  const std::vector<float> scales = wave(kColumns * kDepth / 32, 1);
  std::vector<float> expected(kRows * kColumns);
  for (int64_t at = 0; at < std::ssize(a); ++at) {
    const auto magnitude = [](float x) { return std::abs(x); };
    const float peak =
        std::abs(std::ranges::max(std::span(a).subspan(at / 32 * 32, 32), {}, magnitude));
    for (int64_t column = 0; column < kColumns; ++column) {
      const int64_t k = column * kDepth + at % kDepth;
      const auto code = static_cast<float>((b[k / 2] >> (k % 2 * 4) & 15) - 8);
      expected[at / kDepth * kColumns + column] +=
          std::nearbyint(a[at] * (127 / peak)) * peak / 127 * code * scales[k / 32];
    }
  }
  const int y = model_.node("y", "com.microsoft.MatMulNBits",
                            {x_, model_.constant("b", DType::U8, {kColumns, kDepth / 2}, b),
                             model_.weight("s", {kColumns, kDepth / 32})},
                            {{"K", kDepth},
                             {"N", kColumns},
                             {"block_size", int64_t{32}},
                             {"accuracy_level", int64_t{4}}});
  EXPECT_THAT(result(y, {kRows, kDepth}, "auto"),
              testing::Pointwise(testing::FloatNear(1e-4F), expected));
}

TEST_P(DotProductsTest, PipelinesRoundToHalves) {
  constexpr int64_t kCount = 301;
  std::vector<float> expected = wave(kCount);
  for (float& x : expected) x = Half::from(x).to_float() + BFloat16::from(x).to_float();
  const int sum = model_.node("y", "Add",
                              {cast("a", cast("half", x_, DType::F16), DType::F32),
                               cast("b", cast("brain", x_, DType::BF16), DType::F32)});
  EXPECT_EQ(result(sum, {kCount}), expected);
}

INSTANTIATE_TEST_SUITE_P(Sets, DotProductsTest, testing::ValuesIn(cpu::available_microkernels()),
                         [](const auto& set) { return set.param->name; });

}  // namespace
}  // namespace strobe::test

// The CPU device against plain loops, on each instruction set. These need no ORT, so they also
// run under an emulator.

#include <gmock/gmock.h>

#include "cpu/instruction_set.h"
#include "run_stage.h"

namespace strobe::test {
namespace {

using Ints = std::vector<int64_t>;

class CpuTest : public testing::TestWithParam<const cpu::Microkernels*> {
 protected:
  void expect_result(int output, const Ints& shape, const std::vector<float>& expected) {
    runtime::Stage stage(cpu_session({.cpu_isa = GetParam()->name}), model_.finish(output));
    EXPECT_THAT(run(stage, shape), testing::Pointwise(testing::FloatNear(1e-4F), expected));
  }

  ModelBuilder model_;
  int x_ = model_.input("x");
};

TEST_P(CpuTest, ProductWithEpilogue) {
  constexpr int64_t kRows = 17;
  constexpr int64_t kDepth = 1100;
  constexpr int64_t kColumns = 83;
  const std::vector<float> a = wave(kRows * kDepth);
  const std::vector<float> b = wave(kColumns * kDepth, 1);
  std::vector<float> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column) {
      double sum = 0;
      for (int64_t k = 0; k < kDepth; ++k) sum += a[row * kDepth + k] * b[column * kDepth + k];
      expected.push_back(static_cast<float>(std::max(sum + b[column], 0.0) / kDepth));
    }
  }
  const int sum = model_.node(
      "sum", "Gemm", {x_, model_.weight("w", {kColumns, kDepth}), model_.weight("b", {kColumns})},
      {{"transB", int64_t{1}}});
  const int scaled = model_.node("scaled", "HardSigmoid", {model_.node("relu", "Relu", {sum})},
                                 {{"alpha", 1.0F / kDepth}, {"beta", 0.0F}});
  expect_result(scaled, {kRows, kDepth}, expected);
}

TEST_P(CpuTest, PaddedDepthwiseConvolution) {
  constexpr int64_t kChannels = 19;
  constexpr int64_t kLength = 23;
  const std::vector<float> x = wave(kChannels * kLength);
  const std::vector<float> w = wave(kChannels * 3, 1);
  std::vector<float> expected(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    for (int64_t tap = 0; tap < 3; ++tap) {
      const int64_t at = i % kLength + tap - 1;
      if (at >= 0 && at < kLength) expected[i] += x[i + tap - 1] * w[i / kLength * 3 + tap];
    }
  }
  expect_result(model_.node("y", "Conv", {x_, model_.weight("w", {kChannels, 1, 3})},
                            {{"group", kChannels}, {"pads", Ints{1, 1}}}),
                {1, kChannels, kLength}, expected);
}

TEST_P(CpuTest, SoftmaxOfFunctionsThroughATranspose) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 21;
  const std::vector<float> x = wave(kRows * kColumns);
  const auto power = [&](int64_t i) { return std::exp(std::erf(std::tanh(x[i]))); };
  std::vector<float> expected(x.size());
  for (int64_t row = 0; row < kRows; ++row) {
    float sum = 0;
    for (int64_t i = 0; i < kColumns; ++i) sum += power(row * kColumns + i);
    for (int64_t i = 0; i < kColumns; ++i)
      expected[i * kRows + row] = power(row * kColumns + i) / sum;
  }
  const int scores = model_.node("erf", "Erf", {model_.node("tanh", "Tanh", {x_})});
  expect_result(model_.node("y", "Transpose", {model_.node("softmax", "Softmax", {scores})}),
                {kRows, kColumns}, expected);
}

INSTANTIATE_TEST_SUITE_P(Sets, CpuTest, testing::ValuesIn(cpu::available_microkernels()),
                         [](const auto& set) { return set.param->name; });

}  // namespace
}  // namespace strobe::test

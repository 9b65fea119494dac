// What opset 29 changed. No ONNX Runtime loads such a model yet, so these are made by hand.

#include <gmock/gmock.h>

#include "run_stage.h"

namespace strobe::test {
namespace {

std::vector<float> run_in_opset_29(onnx::Model model, const std::vector<int64_t>& shape) {
  for (onnx::Node& node : model.nodes) node.version = 29;
  runtime::Stage stage(cpu_session(), std::move(model));
  return run(stage, shape);
}

TEST(Opset29, HammingWindowHasOtherCoefficients) {
  ModelBuilder builder;
  const int zero = builder.node("zero", "Sub", {builder.input("x"), 0});
  const int window =
      builder.node("w", "HammingWindow", {builder.integers("n", {2})}, {{"beta", 0.25F}});
  EXPECT_THAT(run_in_opset_29(builder.finish(builder.node("y", "Add", {zero, window})), {2}),
              testing::Pointwise(testing::FloatNear(1e-6), {0.29F, 0.79F}));
}

TEST(Opset29, LinearAttentionMayHaveMoreValueHeadsThanKeyHeads) {
  ModelBuilder builder;
  const int x = builder.input("x");
  const int y = builder.node("y", "LinearAttention", {x, x, x},
                             {{"q_num_heads", int64_t{1}},
                              {"kv_num_heads", int64_t{1}},
                              {"v_num_heads", int64_t{2}},
                              {"scale", 1.0F},
                              {"update_rule", std::string("linear")}});
  const std::vector<float> given = wave(2);
  const float square = given[0] * given[0] + given[1] * given[1];
  EXPECT_THAT(run_in_opset_29(builder.finish(y), {1, 1, 2}),
              testing::Pointwise(testing::FloatNear(1e-6), {square * given[0], square * given[1]}));
}

TEST(Opset29, MeanVarianceNormalizationHasAnEpsilonAndTakesNoAxesForAll) {
  ModelBuilder builder;
  const int y = builder.node("y", "MeanVarianceNormalization", {builder.input("x")},
                             {{"epsilon", 1.0F}, {"axes", std::vector<int64_t>{}}});
  const float half = (wave(2)[1] - wave(2)[0]) / 2;
  EXPECT_THAT(
      run_in_opset_29(builder.finish(y), {2}),
      testing::Pointwise(testing::FloatNear(1e-6), {-half / (half + 1), half / (half + 1)}));
}

TEST(Opset29, GemmOfAVectorIsAVector) {
  ModelBuilder builder;
  const int y = builder.node("y", "Gemm", {builder.input("x"), builder.weight("w", {2, 3})});
  const int shape = builder.node("shape", "Shape", {y}, {}, DType::I64);
  const int shown = builder.node("shown", "Cast", {shape}, {{"to", int64_t{1}}});
  EXPECT_THAT(run_in_opset_29(builder.finish(shown), {2}), testing::ElementsAre(3));
}

}  // namespace
}  // namespace strobe::test

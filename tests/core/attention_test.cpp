// What becomes an AttentionCall on a device that asks for it. Results are checked from Python.

#include <gtest/gtest.h>

#include "cpu/instruction_set.h"
#include "cpu/passes/passes.h"
#include "ir/printer.h"
#include "model_builder.h"
#include "onnx/lower.h"
#include "plan/planner.h"

namespace strobe::test {
namespace {

using Ints = std::vector<int64_t>;

// Two sequences of 5 tokens, in 3 heads of 4.
class FusedAttention : public testing::Test {
 protected:
  int input(const std::string& name, ir::Shape shape, DType type = DType::F32) {
    shapes_.push_back(std::move(shape));
    return model_.input(name, type);
  }
  int op(const std::string& name, std::vector<int> inputs) {
    return model_.node(name, name, std::move(inputs));
  }
  int number(float value) { return model_.scalar("number", value); }
  int reshaped(int x, const Ints& shape) {
    return op("Reshape", {x, model_.integers("to", shape)});
  }
  int transposed(int x, const Ints& order) {
    return model_.node("Transpose", "Transpose", {x}, {{"perm", order}});
  }
  int heads(const Ints& order) {
    return transposed(reshaped(input("tokens", {2, 5, 12}), {2, 5, 3, 4}), order);
  }
  int queries() { return heads({0, 2, 1, 3}); }
  int keys() { return heads({0, 2, 3, 1}); }
  int scores() { return op("MatMul", {queries(), keys()}); }
  int mixed(int weights) {
    return reshaped(transposed(op("MatMul", {weights, queries()}), {0, 2, 1, 3}), {2, 5, 12});
  }
  int attended(int scores) { return mixed(op("Softmax", {scores})); }

  // The one AttentionCall of the plan, or null.
  const plan::AttentionCall* plan_for(int output) {
    const plan::Settings settings;
    plan_ = make_plan(onnx::lower(model_.finish(output), shapes_, {}),
                      cpu::cpu_passes(settings, cpu::choose_microkernels("auto")), settings);
    return std::get_if<plan::AttentionCall>(&plan_.steps.back().work);
  }
  int64_t elements_of(const std::optional<plan::Matrix>& matrix) const {
    return matrix ? plan_.buffers[matrix->start.buffer].elements.sample() : 0;
  }

  ModelBuilder model_;
  std::vector<ir::Shape> shapes_;
  plan::Plan plan_;
};

TEST_F(FusedAttention, TransposesAndScalesCostNoStep) {
  const int product =
      op("MatMul", {op("Mul", {queries(), number(0.5F)}), op("Mul", {number(0.25F), keys()})});
  const auto* call = plan_for(attended(op("Div", {product, number(2)})));
  ASSERT_NE(call, nullptr);
  ASSERT_EQ(plan_.steps.size(), 1);
  EXPECT_EQ(call->scale, 0.0625F);
  EXPECT_EQ(call->out.row_stride.sample(), 12);
  EXPECT_EQ(call->k.column_stride.sample(), 12);
  EXPECT_EQ(plan_.steps[0].bytes.sample(), 4 * 2 * 5 * 12 * 4);
  EXPECT_EQ(plan_.steps[0].flops.sample(), 2 * 3 * 5 * 5 * (16 + 6));
}

TEST_F(FusedAttention, AnExpandedMaskIsComputedSmall) {
  const int wide = op("Expand", {input("mask", {2, 1, 1, 5}), model_.integers("to", {2, 3, 5, 5})});
  const auto* call = plan_for(attended(op("Add", {op("Mul", {wide, number(-9)}), scores()})));
  ASSERT_NE(call, nullptr);
  EXPECT_EQ(elements_of(call->bias), 10);
  EXPECT_TRUE(call->bias && call->bias->row_stride.is(0));
  EXPECT_FALSE(call->hidden);
}

TEST_F(FusedAttention, WhereKeepsItsFill) {
  const int mask = input("mask", {5, 5}, DType::Bool);
  const auto* call = plan_for(attended(op("Where", {mask, number(-1e4F), scores()})));
  ASSERT_NE(call, nullptr);
  EXPECT_EQ(elements_of(call->bias), 25);
  EXPECT_EQ(call->hidden, -1e4F);
}

TEST_F(FusedAttention, BatchAxesMayBeRegroupedAroundTheMask) {
  const int product = op("MatMul", {input("q", {6, 5, 4}), input("k", {6, 4, 5})});
  const int masked = op("Add", {reshaped(product, {2, 3, 5, 5}), input("mask", {2, 1, 1, 5})});
  const int weights = op("Softmax", {reshaped(masked, {6, 5, 5})});
  const auto* call = plan_for(op("MatMul", {weights, input("v", {6, 5, 4})}));
  ASSERT_NE(call, nullptr);
  EXPECT_EQ(plan_.steps.size(), 1);
  EXPECT_EQ(elements_of(call->bias), 10);
}

TEST_F(FusedAttention, OnlyTheBandCostsFlops) {
  const int ones =
      model_.node("ones", "ConstantOfShape", {model_.integers("square", {5, 5})}, {}, DType::Bool);
  const int triangle =
      model_.node("tril", "Trilu", {model_.node("not", "Not", {ones}, {}, DType::Bool)},
                  {{"upper", int64_t{0}}}, DType::Bool);
  const auto* call = plan_for(attended(op("Where", {triangle, scores(), number(-INFINITY)})));
  ASSERT_NE(call, nullptr);
  EXPECT_TRUE(call->highest && call->highest->is(0));
  EXPECT_EQ(plan_.steps.back().flops.sample(), 2 * 3 * 15 * (16 + (call->bias ? 7 : 6)));
}

TEST_F(FusedAttention, NotIfTheDeviceDeclines) {
  const int output = attended(scores());
  const ir::Graph lowered = onnx::lower(model_.finish(output), shapes_, {});
  for (const bool takes : {false, true}) {
    ir::Graph graph = lowered;
    plan::fuse_attention(graph, [&](const plan::AttentionForm&) { return takes; });
    EXPECT_EQ(print(graph).find("attention") != std::string::npos, takes);
  }
}

TEST_F(FusedAttention, NotIfTheScoresHaveAnotherUse) {
  const int shared = scores();
  const int weights = op("Softmax", {shared});
  EXPECT_EQ(plan_for(op("MatMul", {weights, shared})), nullptr);
}

TEST_F(FusedAttention, NotIfTheSoftmaxIsOverQueries) {
  EXPECT_EQ(plan_for(mixed(model_.node("down", "Softmax", {scores()}, {{"axis", int64_t{2}}}))),
            nullptr);
}

TEST_F(FusedAttention, NotIfTheBiasIsScaled) {
  const int biased = op("Add", {scores(), input("bias", {5, 5})});
  EXPECT_EQ(plan_for(attended(op("Mul", {biased, number(0.5F)}))), nullptr);
}

TEST_F(FusedAttention, NotIfAFiniteFillMeetsABias) {
  const int hidden = op("Where", {input("mask", {5, 5}, DType::Bool), scores(), number(-3)});
  EXPECT_EQ(plan_for(attended(op("Add", {hidden, input("bias", {5, 5})}))), nullptr);
}

}  // namespace
}  // namespace strobe::test

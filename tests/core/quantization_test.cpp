// Every spelling of quantisation is offered to a device as a contraction of codes.

#include <gtest/gtest.h>

#include "model_builder.h"
#include "onnx/lower.h"
#include "plan/planner.h"

namespace strobe::test {
namespace {

class TypedContraction : public testing::Test {
 protected:
  int input(ir::Shape shape, DType type = DType::F32) {
    shapes_.push_back(std::move(shape));
    return model_.input("input", type);
  }
  int op(const std::string& name, std::vector<int> inputs, DType type = DType::F32) {
    return model_.node(name, name, std::move(inputs), {}, type);
  }
  int dequantized(const ir::Shape& shape, DType type, const ir::Shape& parameters = {},
                  int64_t axis = 1) {
    return model_.node("dequantize", "DequantizeLinear",
                       {input(shape, type), input(parameters), input(parameters, type)},
                       {{"axis", axis}});
  }

  // The plan's contraction, on a device that takes all it is offered.
  template <typename Call = plan::MatMulCall>
  Call planned(int output) {
    const auto absorb = [](ir::Graph& graph) {
      plan::absorb_quantization(graph, [](ir::Tensor) { return true; });
    };
    plan_ =
        plan::make_plan(onnx::lower(model_.finish(output), shapes_, {}), {{{true, absorb}}}, {});
    for (const plan::Step& step : plan_.steps) {
      if (const auto* call = std::get_if<Call>(&step.work)) return *call;
    }
    return {};
  }

  // For each operand: its codes, and the elements of its scale and its zero.
  std::string form_of(const plan::Contraction& call) const {
    const auto count = [&](const std::optional<plan::Access>& access) {
      return access ? plan_.buffers[access->buffer].elements.sample() : 0;
    };
    std::string text(format_as(call.accumulator));
    for (const std::optional<plan::Quantization>& each : call.quantized) {
      text += each ? fmt::format(", {} {} {}", each->codes, count(each->scale), count(each->zero))
                   : ", plain";
    }
    return text;
  }

  ModelBuilder model_;
  std::vector<ir::Shape> shapes_;
  plan::Plan plan_;
};

TEST_F(TypedContraction, QdqMatMul) {
  const int a = dequantized({2, 3, 8}, DType::U8);
  const int y = op("MatMul", {a, dequantized({8, 5}, DType::I8, {5})});
  EXPECT_EQ(form_of(planned(y)), "i32, u8 1 1, i8 5 5");
  EXPECT_EQ(plan_.steps.size(), 1);
}

TEST_F(TypedContraction, QdqConv) {
  const int x = dequantized({1, 3, 8, 8}, DType::U8);
  const int y = op("Conv", {x, dequantized({4, 3, 3, 3}, DType::I8, {4}, 0)});
  EXPECT_EQ(form_of(planned<plan::ConvCall>(y)), "i32, u8 1 1, i8 4 4");
}

TEST_F(TypedContraction, Float8SumsInFloat) {
  const int a = dequantized({3, 8}, DType::F8E4M3);
  const int y = op("MatMul", {a, dequantized({8, 5}, DType::F8E5M2)});
  EXPECT_EQ(form_of(planned(y)), "f32, f8e4m3 1 1, f8e5m2 1 1");
}

TEST_F(TypedContraction, OnlyTheWeights) {
  const int a = input({3, 8});
  EXPECT_EQ(form_of(planned(op("MatMul", {a, dequantized({8, 5}, DType::I8, {5})}))),
            "f32, plain, i8 5 5");
}

TEST_F(TypedContraction, QLinearMatMul) {
  const int scale = input({});
  const int zero = input({}, DType::U8);
  const int y = op("QLinearMatMul",
                   {input({3, 8}, DType::U8), scale, zero, input({8, 5}, DType::I8), input({5}),
                    input({5}, DType::I8), scale, zero},
                   DType::U8);
  EXPECT_EQ(form_of(planned(y)), "i32, u8 0 1, i8 0 5");
}

TEST_F(TypedContraction, DynamicQuantizeMatMul) {
  const int y = op("com.microsoft.DynamicQuantizeMatMul",
                   {input({3, 8}), input({8, 5}, DType::I8), input({})});
  EXPECT_EQ(form_of(planned(y)), "i32, u8 0 1, i8 0 0");
}

TEST_F(TypedContraction, MatMulNBits) {
  const int y = model_.node("y", "com.microsoft.MatMulNBits",
                            {input({3, 64}), input({5, 2, 16}, DType::U8), input({5, 2})},
                            {{"K", int64_t{64}}, {"N", int64_t{5}}, {"block_size", int64_t{32}}});
  const plan::MatMulCall call = planned(y);
  EXPECT_EQ(form_of(call), "f32, plain, u4 10 0");
  EXPECT_EQ(call.quantized_weights().zero_code, 8);
  EXPECT_EQ(call.quantized_weights().block, 32);
}

TEST_F(TypedContraction, NotWithAScaleAlongTheDepth) {
  const int a = input({3, 8});
  EXPECT_EQ(form_of(planned(op("MatMul", {a, dequantized({8, 5}, DType::I8, {8}, 0)}))),
            "f32, plain, plain");
}

}  // namespace
}  // namespace strobe::test

#include "onnx/partition/partition.h"

#include <gmock/gmock.h>

#include "model_builder.h"
#include "onnx/operator.h"

namespace strobe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// ORT refuses such models itself, so only a hand-made one reaches these rules.
TEST(Partition, DeclinesWhatItHasNotSeen) {
  ModelBuilder builder;
  const int a = builder.node("a", "Relu", {builder.input("x")}, {{"leak", 0.5F}});
  onnx::Model model = builder.finish(builder.node("b", "Relu", {a}));
  model.nodes[1].version = onnx::kNewestOpset + 1;
  const onnx::Partitioning result = onnx::partition(model);
  ASSERT_EQ(result.declined.size(), 2U);
  EXPECT_THAT(result.declined[0].reason, HasSubstr("the attribute 'leak'"));
  EXPECT_THAT(result.declined[1].reason, HasSubstr("Relu changed in opset"));
}

TEST(Partition, AValueThatASubgraphCapturesIsAnEdge) {
  ModelBuilder builder;
  const int a = builder.node("a", "Neg", {builder.input("x")});
  const int branch = builder.node("branch", "If", {builder.input("flag", DType::Bool)});
  onnx::Model model = builder.finish(builder.node("y", "Add", {a, branch}));
  model.nodes[1].captures = {a};
  EXPECT_THAT(onnx::partition(model).groups, ElementsAre(ElementsAre(0), ElementsAre(2)));
}

}  // namespace
}  // namespace strobe::test

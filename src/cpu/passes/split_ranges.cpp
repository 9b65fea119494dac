#include <algorithm>
#include <map>

#include "cpu/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"

namespace strobe::cpu {
namespace {

// Shorter rows would cost more to sum up across their lanes than this saves.
constexpr int64_t kMinRangeRow = 64;

// As a vector. That ends a kernel, since none computes a Merge.
ir::Tensor in_memory(ir::Tensor x) {
  return x.builder().add(ir::Merge{{x.rank()}}, {x}, x.type(), {element_count(x.shape())});
}

}  // namespace

void split_ranges(ir::Graph& graph) {
  using ir::ScalarOp;
  const auto is_extreme = [&](const ir::Value& value, ScalarOp op) {
    const auto* reduce = value.as<ir::Reduce>();
    return reduce != nullptr && reduce->op == op && value.type == DType::F32 &&
           element_count(value.shape).is(1) && reduce->axes.size() > 1 &&
           graph[value.operands[0]].shape.back().sample() >= kMinRangeRow;
  };
  struct Range {
    bool has_low = false, has_high = false;
    std::optional<std::pair<ir::Tensor, ir::Tensor>> of_rows;
  };
  std::map<ir::ValueId, Range> ranges;
  for (const ir::Value& value : graph.values) {
    if (is_extreme(value, ScalarOp::Min)) ranges[value.operands[0]].has_low = true;
    if (is_extreme(value, ScalarOp::Max)) ranges[value.operands[0]].has_high = true;
  }
  const auto applies = [&](const ir::Value& value) {
    return (is_extreme(value, ScalarOp::Min) && ranges[value.operands[0]].has_high) ||
           (is_extreme(value, ScalarOp::Max) && ranges[value.operands[0]].has_low);
  };
  rewrite_where(graph, applies, [&](ir::Builder&, ir::ValueId id, const std::vector<ir::Tensor>& operands) {
    const ir::Tensor x = operands[0];
    auto& of_rows = ranges[graph[id].operands[0]].of_rows;
    if (!of_rows) {
      const ir::Tensor low = reduce(ScalarOp::Min, x, {x.rank() - 1});
      // The maximum changes nothing, but makes one kernel of the two.
      const ir::Tensor high = maximum(reduce(ScalarOp::Max, x, {x.rank() - 1}), low);
      of_rows.emplace(in_memory(low), in_memory(high));
    }
    const ScalarOp op = graph[id].as<ir::Reduce>()->op;
    const ir::Tensor whole = reduce(op, op == ScalarOp::Min ? of_rows->first : of_rows->second, {0});
    return reshape(in_memory(whole), graph[id].shape);
  });
}

}  // namespace strobe::cpu

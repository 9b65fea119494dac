// Finding a whole tensor's minimum and maximum where it is made.

#include <algorithm>
#include <map>

#include "cpu/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/cost.h"

namespace strobe::cpu {
namespace {

// Shorter rows would cost more to sum up across their lanes than this saves.
constexpr int64_t kMinRangeRow = 64;
// With more axes it is probably an image, whose last axis is not the last in memory.
constexpr int kMaxRankOfRows = 3;

// As a vector. That ends a kernel, since none computes a Merge.
ir::Tensor in_memory(ir::Tensor x) {
  return x.builder().add(ir::Merge{{x.rank()}}, {x}, x.type(), {element_count(x.shape())});
}

bool is_from_step(ir::Tensor x) {
  while (x.value().plain_view() != nullptr || x.value().as<ir::Merge>()) x = x.operand(0);
  return x.value().contraction() || x.value().as<ir::Attention>();
}

// The buffer of floats that a step writes whole, if it can find their range too.
int ranged_buffer(const plan::Step& step, const plan::Plan& plan) {
  const auto* attention = std::get_if<plan::AttentionCall>(&step.work);
  const bool may = attention != nullptr ? attention->appends.empty()
                                        : std::holds_alternative<plan::MatMulCall>(step.work) ||
                                              std::holds_alternative<plan::ConvCall>(step.work);
  return may && plan.buffers[results_of(step)[0]].type == DType::F32 ? results_of(step)[0]
                                                                     : ir::kAbsent;
}

bool finds_extreme(const plan::Step& step, int buffer, const plan::Plan& plan) {
  const auto* kernel = std::get_if<plan::Kernel>(&step.work);
  if (kernel == nullptr || kernel->parallel_rank != 0 || kernel->extents.size() != 1 ||
      kernel->body.size() != 2 || kernel->stores.size() != 1 ||
      kernel->stores[0].instruction != 1) {
    return false;
  }
  const auto* load = kernel->body[0].as<plan::Load>();
  const auto* reduction = kernel->body[1].as<plan::Reduction>();
  return load != nullptr && reduction != nullptr && load->bounds.empty() &&
         load->access.buffer == buffer &&
         (reduction->op == ir::ScalarOp::Min || reduction->op == ir::ScalarOp::Max) &&
         same(load->access.address, ir::Affine::of_axis(0)) &&
         alike(kernel->extents[0], plan.buffers[buffer].elements);
}

}  // namespace

void split_ranges(ir::Graph& graph) {
  using ir::ScalarOp;
  const auto is_extreme = [&](const ir::Value& value, ScalarOp op) {
    const auto* reduce = value.as<ir::Reduce>();
    return reduce != nullptr && reduce->op == op && value.type == DType::F32 &&
           element_count(value.shape).is(1) && reduce->axes.size() > 1;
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
  rewrite_where(graph, applies,
                [&](ir::Builder&, ir::ValueId id, const std::vector<ir::Tensor>& operands) {
                  const ir::Tensor x = operands[0];
                  const ScalarOp op = graph[id].as<ir::Reduce>()->op;
                  const auto alone = [&](ir::Tensor terms, const std::vector<int>& axes) {
                    return reshape(in_memory(reduce(op, terms, axes)), graph[id].shape);
                  };
                  if (is_from_step(x) || x.rank() > kMaxRankOfRows ||
                      x.shape().back().sample() < kMinRangeRow)
                    return alone(x, graph[id].as<ir::Reduce>()->axes);
                  auto& of_rows = ranges[graph[id].operands[0]].of_rows;
                  if (!of_rows) {
                    const ir::Tensor low = reduce(ScalarOp::Min, x, {x.rank() - 1});
                    // The maximum changes nothing, but makes one kernel of the two.
                    const ir::Tensor high = maximum(reduce(ScalarOp::Max, x, {x.rank() - 1}), low);
                    of_rows.emplace(in_memory(low), in_memory(high));
                  }
                  return alone(op == ScalarOp::Min ? of_rows->first : of_rows->second, {0});
                });
}

void attach_ranges(plan::Plan& plan) {
  std::vector<plan::Step> steps;
  std::map<int, size_t> writers;
  for (plan::Step& step : plan.steps) {
    const std::vector<int> buffers = buffers_of(step);
    const auto found = buffers.empty() ? writers.end() : writers.find(buffers[0]);
    if (found == writers.end() || !finds_extreme(step, found->first, plan)) {
      if (const int buffer = ranged_buffer(step, plan); buffer != ir::kAbsent)
        writers[buffer] = steps.size();
      steps.push_back(std::move(step));
      continue;
    }
    plan::Step& writer = steps[found->second];
    if (!std::holds_alternative<plan::LoopCall>(writer.work))
      writer.work = plan::LoopCall{.trips = 1, .body = {writer}, .has_tail = true};
    ir::unite(writer.origins, step.origins);
    std::get<plan::LoopCall>(writer.work).body.push_back(std::move(step));
    count_cost(writer, plan.buffers);
  }
  plan.steps = std::move(steps);
}

}  // namespace strobe::cpu

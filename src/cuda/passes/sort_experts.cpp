#include <map>

#include "cuda/passes/passes.h"
#include "ir/routines.h"

namespace strobe::cuda {
namespace {

// So few choices seldom repeat, and would not repay a launch.
constexpr int64_t kMaxUnsortedChoices = 32;

}  // namespace

void sort_experts(ir::Graph& graph) {
  const auto has_many_rows = [](const ir::Value& value) {
    return std::get_if<ir::Experts>(value.as<ir::Routine>()) &&
           value.shape[0] > kMaxUnsortedChoices;
  };
  std::map<ir::ValueId, ir::Tensor> orders;  // A layer's matmuls have the same choices.
  rewrite_where(graph, has_many_rows,
                [&](ir::Builder& builder, ir::ValueId id, std::vector<ir::Tensor> operands) {
                  const ir::Tensor choices = operands[ir::Experts::Choices];
                  if (!orders.contains(choices.id()))
                    orders.emplace(choices.id(), sort_order(choices, 0, false, choices.extent(0)));
                  operands.push_back(orders.at(choices.id()));
                  return builder.add(graph[id].primitive, operands, graph[id].type,
                                     graph[id].shape);
                });
}

}  // namespace strobe::cuda

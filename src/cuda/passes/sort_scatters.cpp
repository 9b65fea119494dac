#include "cuda/passes/passes.h"
#include "ir/routines.h"

namespace strobe::cuda {

void sort_scatters(ir::Graph& graph) {
  const auto may_repeat = [](const ir::Value& value) {
    const auto* scatter = std::get_if<ir::Scatter>(value.as<ir::Routine>());
    return scatter != nullptr && !scatter->distinct && value.operands.size() == ir::Scatter::Order;
  };
  rewrite_where(graph, may_repeat,
                [&](ir::Builder& builder, ir::ValueId id, std::vector<ir::Tensor> operands) {
                  const ir::Tensor positions = operands[ir::Scatter::Positions];
                  operands.push_back(sort_order(positions, 0, false, positions.extent(0)));
                  return builder.add(graph[id].primitive, operands, graph[id].type,
                                     graph[id].shape);
                });
}

}  // namespace strobe::cuda

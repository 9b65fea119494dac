#include "cuda/passes/passes.h"
#include "ir/routines.h"

namespace strobe::cuda {

ir::Graph sort_scatters(const ir::Graph& graph) {
  return rewrite(
      graph,
      [&](ir::Builder& builder, ir::ValueId id,
          std::vector<ir::Tensor> operands) -> std::optional<ir::Tensor> {
        const ir::Value& value = graph[id];
        const auto* scatter = std::get_if<ir::Scatter>(value.as<ir::Routine>());
        if (scatter == nullptr || scatter->distinct || operands.size() > ir::Scatter::Order)
          return std::nullopt;
        const ir::Tensor positions = operands[ir::Scatter::Positions];
        operands.push_back(sort_order(positions, 0, false, positions.extent(0)));
        return builder.add(value.primitive, operands, value.type, value.shape);
      });
}

}  // namespace strobe::cuda

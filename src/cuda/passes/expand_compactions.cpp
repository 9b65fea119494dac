#include "cuda/passes/passes.h"
#include "ir/routines.h"

namespace strobe::cuda {

void expand_compactions(ir::Graph& graph) {
  const auto compacts = [](const ir::Value& value) {
    return std::get_if<ir::Compact>(value.as<ir::Routine>()) != nullptr;
  };
  rewrite_where(graph, compacts,
                [&](ir::Builder&, ir::ValueId id, const std::vector<ir::Tensor>& operands) {
                  return positions_of_places(places_of_flags(operands[0]), graph[id].shape[0]);
                });
}

}  // namespace strobe::cuda

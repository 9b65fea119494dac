#include "plan/placement/placement.h"

#include "base/error.h"
#include "plan/cost.h"

namespace strobe::plan {

Placement::Placement(const ir::Graph& graph, Plan& plan)
    : graph_(graph), wanted_(wanted_orders(graph)), places_(graph.size()), plan_(plan) {
  for (const ir::Value& value : graph.values) {
    if (value.operands.empty() || value.plain_view() || value.as<ir::Merge>()) continue;
    computing_nodes_.insert(value.origins.begin(), value.origins.end());
  }
}

ir::Origins Placement::charged_origins(ValueId id) const {
  ir::Origins origins = graph_[id].origins;
  if (graph_[id].plain_view() != nullptr) {
    std::erase_if(origins, [&](int node) { return computing_nodes_.contains(node); });
  }
  return origins;
}

std::string Placement::blame(ValueId id) const {
  if (!graph_.nodes || graph_[id].origins.empty()) return "";
  const ir::NodeLabel& node = (*graph_.nodes)[graph_[id].origins.back()];
  return fmt::format("node '{}' ({})", node.name, node.op);
}

Access Placement::find(ValueId id) const {
  if (const ir::View* view = graph_[id].plain_view()) {
    const Access source = find(graph_[id].operands[0]);
    return {source.buffer, compose(source.address, view->map)};
  }
  require(places_[id].buffer != kAbsent, "internal error: %{} is read before it is stored", id);
  return places_[id];
}

Access Placement::add_buffer(Buffer buffer, Affine address) {
  plan_.buffers.push_back(std::move(buffer));
  return {static_cast<int>(plan_.buffers.size()) - 1, std::move(address)};
}

Access Placement::add_temporary(DType type, const Shape& shape, Affine address) {
  return add_buffer({.kind = Buffer::Kind::Temporary,
                     .type = type,
                     .elements = element_count(shape),
                     .shape = shape},
                    std::move(address));
}

Access Placement::allocate(ValueId id, const Order& order) {
  const ir::Value& value = graph_[id];
  return add_temporary(value.type, value.shape, dense_address(value.shape, order));
}

Access Placement::allocate_result(ValueId id, const Order& order) {
  const ir::Value& value = graph_[id];
  if (row_alignments_.empty() || row_alignments_[id] == 0 || order.back() != value.rank() - 1) {
    return allocate(id, order);
  }
  const int64_t multiple = row_alignments_[id] / byte_size(value.type);
  Shape shape = value.shape;
  shape.back() = ceil_div(shape.back(), multiple) * multiple;
  return add_temporary(value.type, shape, dense_address(shape, order));
}

void Placement::add_step(Step step, std::string_view kind, const ir::Origins& chief) {
  step.name = kind;
  if (!chief.empty() && graph_.nodes) step.name += " " + (*graph_.nodes)[chief.front()].name;
  count_cost(step, plan_.buffers);
  plan_.steps.push_back(std::move(step));
}

}  // namespace strobe::plan

#include "plan/placement/routines.h"

#include <algorithm>

#include "plan/fusion/kernels.h"

namespace strobe::plan {
namespace {

Operand operand_of(const Access& access, const Shape& shape) {
  return {access.buffer, access.address.offset, access.address.stride(0), shape};
}

Operand place_operand(Placement& placement, const ir::Value& value, int position) {
  const ValueId id = value.operands[position];
  const Shape& shape = placement.graph()[id].shape;
  if (element_count(shape).is(0)) return {.shape = shape};
  const ir::Routine& routine = *value.as<ir::Routine>();
  const Access found = placement.find(id);
  const Order order = row_major(static_cast<int>(shape.size()));
  // These are often slices of one merged matmul, and so have gaps between their sequences.
  if (std::holds_alternative<ir::DecodeAttention>(routine) &&
      position <= ir::DecodeAttention::Value && is_dense(found.address, shape, {1, 2})) {
    return operand_of(found, shape);
  }
  return operand_of(require_dense(placement, id, order, value.origins), shape);
}

std::vector<Shape> result_shapes(const ir::Graph& graph, const ir::Value& value) {
  const auto* attention = std::get_if<ir::DecodeAttention>(value.as<ir::Routine>());
  if (attention == nullptr) return {value.shape};
  Shape cache = graph[value.operands[ir::DecodeAttention::Key]].shape;
  cache.insert(cache.begin() + 2, attention->capacity);
  return {value.shape, cache, cache};
}

}  // namespace

void emit_routine(Placement& placement, ValueId id) {
  const ir::Value& value = placement.graph()[id];
  RoutineCall call{.routine = *value.as<ir::Routine>(), .blame = placement.blame(id)};
  for (int position = 0; position < std::ssize(value.operands); ++position) {
    call.operands.push_back(place_operand(placement, value, position));
  }
  std::vector<Access> results;
  for (const Shape& shape : result_shapes(placement.graph(), value)) {
    results.push_back(placement.add_temporary(value.type, shape, row_major_address(shape)));
    call.results.push_back(operand_of(results.back(), shape));
  }
  place_results(placement, id, results);
  const std::string_view name = name_of(call.routine);
  placement.add_step({.work = std::move(call), .origins = value.origins}, name, value.origins);
}

void place_results(Placement& placement, ValueId id, const std::vector<Access>& results) {
  const ir::Graph& graph = placement.graph();
  placement.set(id, results[0]);
  for (ValueId part = id + 1; part < graph.size() && graph[part].as<ir::Part>(); ++part) {
    placement.set(part, results.at(graph[part].as<ir::Part>()->index));
  }
}

void allow_updates_in_place(Plan& plan) {
  std::vector<int> uses_to_come(plan.buffers.size());
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    for (const int buffer : buffers_of(*step)) ++uses_to_come[buffer];
    const auto* call = std::get_if<RoutineCall>(&step->work);
    for (int result = 0; call != nullptr && result < std::ssize(call->results); ++result) {
      const int position = updated_operand(call->routine, result);
      if (position == kAbsent) continue;
      const Operand& base = call->operands[position];
      if (base.buffer != kAbsent && base.offset.is(0) && uses_to_come[base.buffer] == 1) {
        plan.buffers[call->results[result].buffer].may_replace = base.buffer;
      }
    }
  }
}

}  // namespace strobe::plan

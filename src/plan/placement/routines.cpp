#include "plan/placement/routines.h"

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
  if (std::holds_alternative<ir::Append>(routine) && position == ir::Append::Rows &&
      is_dense(found.address, shape, {1, 2, 3})) {
    return operand_of(found, shape);
  }
  // These are read in whole words, which a buffer's start is aligned for.
  if (std::holds_alternative<ir::Experts>(routine) && !found.address.offset.is(0))
    return operand_of(emit_copy(placement, id, order, value.origins), shape);
  return operand_of(require_dense(placement, id, order, value.origins), shape);
}

// They are written even if nothing reads them.
void place_outputs(Placement& placement, ValueId id, RoutineCall& call) {
  Shape shape = call.operands[ir::LinearAttention::Values].shape;
  shape[2] = larger(shape[2], call.operands[ir::LinearAttention::Queries].shape[2]);
  const Access outputs = placement.add_temporary(DType::F32, shape, row_major_address(shape));
  call.part = operand_of(outputs, shape);
  const ir::Graph& graph = placement.graph();
  if (id + 1 < graph.size() && graph[id + 1].as<ir::Part>()) placement.set(id + 1, outputs);
}

}  // namespace

void emit_routine(Placement& placement, ValueId id) {
  const ir::Value& value = placement.graph()[id];
  RoutineCall call{.routine = *value.as<ir::Routine>(), .blame = placement.blame(id)};
  for (int position = 0; position < std::ssize(value.operands); ++position) {
    call.operands.push_back(place_operand(placement, value, position));
  }
  placement.set(id, placement.allocate(id, row_major(value.rank())));
  call.result = operand_of(placement.find(id), value.shape);
  if (std::holds_alternative<ir::LinearAttention>(call.routine)) place_outputs(placement, id, call);
  const std::string_view name = name_of(call.routine);
  placement.add_step({.work = std::move(call), .origins = value.origins}, name, value.origins);
}

void allow_updates_in_place(Plan& plan) {
  std::vector<int> uses_to_come(plan.buffers.size());
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    for (const int buffer : buffers_of(*step)) ++uses_to_come[buffer];
    for (const RoutineCall& call : routines_of(*step)) {
      const Operand& base = call.operands[0];
      if (updates_operand(call.routine) && base.buffer != kAbsent && base.offset.is(0) &&
          uses_to_come[base.buffer] == 1)
        plan.buffers[call.result.buffer].may_replace = base.buffer;
    }
  }
}

}  // namespace strobe::plan

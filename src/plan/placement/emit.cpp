#include "plan/placement/emit.h"

#include "plan/fusion/kernels.h"
#include "plan/placement/contractions.h"
#include "plan/placement/routines.h"

namespace strobe::plan {
namespace {

// The address of the merged tensor, if each run of axes is already adjacent in memory.
std::optional<Affine> merged_address(const ir::Merge& merge, const Shape& source,
                                     const Affine& address) {
  Affine merged{.offset = address.offset};
  int end = 0;
  for (int run = 0; run < std::ssize(merge.counts); ++run) {
    const int first = end;
    end += merge.counts[run];
    Size inner = 1;
    for (int axis = end - 1; axis >= first; --axis) {
      if (source[axis].is(1)) continue;
      if (inner.is(1)) merged.set_stride(run, address.stride(axis));
      if (!alike(address.stride(axis), merged.stride(run) * inner)) return std::nullopt;
      inner = inner * source[axis];
    }
  }
  return merged;
}

void place_merge(Placement& placement, ValueId id) {
  const ir::Value& value = placement.graph()[id];
  const ValueId source = value.operands[0];
  const ir::Value& from = placement.graph()[source];
  const Access access = placement.find(source);
  if (const auto address = merged_address(*value.as<ir::Merge>(), from.shape, access.address)) {
    placement.set(id, {access.buffer, *address});
    return;
  }
  const Access copy = emit_copy(placement, source, row_major(from.rank()), value.origins);
  placement.set(id, {copy.buffer, row_major_address(value.shape)});
}

Access add_given(Placement& placement, const ir::Value& value, Buffer buffer) {
  buffer.type = value.type;
  buffer.elements = element_count(value.shape);
  buffer.shape = value.shape;
  return placement.add_buffer(std::move(buffer), row_major_address(value.shape));
}

// A temporary that is exactly the output, so that its producer can write to another place instead.
int own_buffer(Placement& placement, const ir::Output& output) {
  const ir::Value& value = placement.graph()[output.value];
  const Order order = row_major(value.rank());
  const Access access = placement.find(output.value);
  const Buffer& buffer = placement.plan().buffers[access.buffer];
  const bool fits = buffer.kind == Buffer::Kind::Temporary &&
                    alike(buffer.elements, element_count(value.shape)) &&
                    is_dense(access.address, value.shape, order);
  return fits ? access.buffer : emit_copy(placement, output.value, order, output.origins).buffer;
}

// A stack whose slices are dense, and each as well aligned as a buffer.
Access add_stack(Placement& placement, DType type, const Shape& shape) {
  const int64_t multiple = kSliceAlignment / byte_size(type);
  Size stride = element_count(std::span(shape).subspan(1));
  if (stride.known_factor() % multiple != 0) stride = ceil_div(stride, multiple) * multiple;
  Affine address = row_major_address(shape);
  if (!shape[0].is(1)) address.set_stride(0, stride);
  return placement.add_temporary(type, {shape[0], stride}, address);
}

Access as_stack(Placement& placement, ValueId id, const ir::Origins& consumer) {
  const ir::Value& value = placement.graph()[id];
  Access access = placement.find(id);
  const auto is_aligned = [&](Size size) {
    return size.known_factor() * byte_size(value.type) % kSliceAlignment == 0;
  };
  if (!is_dense(access.address, value.shape, ir::axis_range(1, value.rank())) ||
      !is_aligned(access.address.offset) || !is_aligned(access.address.stride(0))) {
    access = add_stack(placement, value.type, value.shape);
    emit_copy_to(placement, id, access, row_major(value.rank()), consumer);
  }
  return access;
}

// Gives the place of the input with that index.
using InputPlaces = std::function<Access(int index, const ir::Value& input)>;

void emit_values(Placement& placement, const std::vector<Group>& groups, const InputPlaces& inputs,
                 const Passes& passes, bool fusion);

void emit_loop(Placement& outer, ValueId id, const Passes& passes, bool fusion) {
  const ir::Value& value = outer.graph()[id];
  const ir::Recurrent& recurrent = *value.as<ir::Recurrent>();
  const int states = static_cast<int>(recurrent.body->outputs.size());
  LoopCall call{value.shape[0], recurrent.reverse};
  std::vector<Access> stacks;
  // What each of the body's inputs moves along, if anything.
  std::vector<Cursor> paths;
  for (int index = 0; index < states + recurrent.sequences; ++index) {
    const ValueId operand = value.operands[index];
    if (index >= states) {
      paths.push_back({.along = as_stack(outer, operand, value.origins)});
      continue;
    }
    Shape shape = outer.graph()[operand].shape;
    const Order order = row_major(static_cast<int>(shape.size()));
    Access first = outer.find(operand);
    if (!first.address.offset.is(0) || !is_dense(first.address, shape, order)) {
      first = emit_copy(outer, operand, order, value.origins);
    }
    shape.insert(shape.begin(), call.trips);
    stacks.push_back(add_stack(outer, outer.graph()[operand].type, shape));
    paths.push_back({.along = stacks.back(), .start = first.buffer});
  }

  ir::Graph body = *recurrent.body;
  run_passes(passes.on_loop_bodies, body);
  Plan& plan = outer.plan();
  const auto first_step = std::ssize(plan.steps);
  Placement inner(body, plan);
  const auto place_input = [&](int index, const ir::Value& input) {
    if (index >= std::ssize(paths)) return outer.find(value.operands[index]);
    Access access = add_given(inner, input, {Buffer::Kind::Cursor});
    call.cursors.push_back({access.buffer, paths[index].along, paths[index].start});
    return access;
  };
  emit_values(inner, fuse(body, fusion), place_input, passes, fusion);
  for (int state = 0; state < states; ++state) {
    call.cursors.push_back({own_buffer(inner, body.outputs[state]), stacks[state]});
    plan.buffers[call.cursors.back().buffer].kind = Buffer::Kind::Cursor;
  }
  call.body.assign(plan.steps.begin() + first_step, plan.steps.end());
  plan.steps.erase(plan.steps.begin() + first_step, plan.steps.end());
  outer.set(id, stacks[0]);
  const ir::Graph& graph = outer.graph();
  for (ValueId part = id + 1; part < graph.size() && graph[part].as<ir::Part>(); ++part)
    outer.set(part, stacks.at(graph[part].as<ir::Part>()->index));
  outer.add_step({.work = std::move(call), .origins = value.origins}, "loop", value.origins);
}

void emit_values(Placement& placement, const std::vector<Group>& groups, const InputPlaces& inputs,
                 const Passes& passes, bool fusion) {
  const ir::Graph& graph = placement.graph();
  auto group = groups.begin();
  for (ValueId id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    if (group != groups.end() && group->root() == id) {
      emit_group(placement, *group++);
    } else if (const auto* input = value.as<ir::Input>()) {
      placement.set(id, inputs(input->index, value));
    } else if (const auto* constant = value.as<ir::Constant>()) {
      placement.set(id, add_given(placement, value,
                                  {.kind = Buffer::Kind::Weight, .weight = constant->weight}));
    } else if (value.as<ir::Merge>()) {
      place_merge(placement, id);
    } else if (value.as<ir::Unpack>()) {
      place_unpack(placement, id);
    } else if (value.as<ir::MatMul>()) {
      emit_matmul(placement, id);
    } else if (value.as<ir::Conv>()) {
      emit_conv(placement, id);
    } else if (value.as<ir::Attention>()) {
      emit_attention(placement, id);
    } else if (value.as<ir::Routine>()) {
      emit_routine(placement, id);
    } else if (value.as<ir::Recurrent>()) {
      emit_loop(placement, id, passes, fusion);
    }
  }
}

}  // namespace

Plan emit_steps(const ir::Graph& graph, const std::vector<Group>& groups, const Passes& passes,
                bool fusion) {
  Plan plan{.nodes = graph.nodes};
  Placement placement(graph, plan);
  if (passes.align_rows) placement.align_rows(passes.align_rows(graph, groups));
  const auto place_input = [&](int index, const ir::Value& input) {
    return add_given(placement, input, {.kind = Buffer::Kind::Input, .index = index});
  };
  emit_values(placement, groups, place_input, passes, fusion);
  for (int index = 0; index < std::ssize(graph.outputs); ++index) {
    plan.output_shapes.push_back(graph[graph.outputs[index].value].shape);
    if (element_count(plan.output_shapes.back()).is(0)) continue;
    const int buffer = own_buffer(placement, graph.outputs[index]);
    plan.buffers[buffer].kind = Buffer::Kind::Output;
    plan.buffers[buffer].index = index;
    plan.buffers[buffer].shape = plan.output_shapes.back();
  }
  allow_updates_in_place(plan);
  return plan;
}

}  // namespace strobe::plan

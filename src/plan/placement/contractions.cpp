#include "plan/placement/contractions.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "plan/fusion/kernels.h"

namespace strobe::plan {
namespace {

// A contraction's own node comes before those that its epilogue absorbed.
ir::Origins own_node(const ir::Value& value) {
  return value.origins.empty() ? ir::Origins{} : ir::Origins{value.origins.front()};
}

Access dense_operand(Placement& placement, const ir::Value& value, int position,
                     const Order& order) {
  return require_dense(placement, value.operands[position], order, own_node(value));
}

Epilogue epilogue_of(Placement& placement, const ir::Value& value, const Order& result_order) {
  Epilogue epilogue = value.contraction()->epilogue;
  for (Instruction& instruction : epilogue) {
    auto* load = std::get_if<Load>(&instruction.action);
    if (load == nullptr) continue;
    const int position = load->access.buffer;
    const int rank = placement.graph()[value.operands[position]].rank();
    const bool is_whole = load->access.address.uses(ir::kResultAxis);
    const Access placed =
        dense_operand(placement, value, position, is_whole ? result_order : row_major(rank));
    load->access = {placed.buffer, {placed.address.offset, load->access.address.strides}};
  }
  return epilogue;
}

// Codes, and all that goes with them, are read in whole words, which a buffer's start is aligned
// for.
Access at_start(Placement& placement, const ir::Value& value, int position) {
  const ValueId id = value.operands[position];
  const Order order = row_major(placement.graph()[id].rank());
  return placement.find(id).address.offset.is(0) ? dense_operand(placement, value, position, order)
                                                 : emit_copy(placement, id, order, own_node(value));
}

Contraction parts_of(Placement& placement, const ir::Value& value, const Order& result_order) {
  Contraction parts{
      value.contraction()->accumulator, {}, epilogue_of(placement, value, result_order)};
  const auto place = [&](int position) {
    return position == kAbsent ? std::nullopt : std::optional(at_start(placement, value, position));
  };
  for (const int side : {0, 1}) {
    if (const std::optional<ir::Quantization>& given = value.contraction()->quantized[side]) {
      parts.quantized[side] = {placement.graph()[value.operands[side]].type,
                               place(given->scale),
                               place(given->zero),
                               given->zero_code,
                               given->block,
                               given->allows_bytes};
    }
  }
  return parts;
}

// An operand of a matmul, with one of the given axes adjacent in memory.
Matrix matrix_operand(Placement& placement, const ir::Value& gemm, int position,
                      const std::vector<int>& axes) {
  const ValueId id = gemm.operands[position];
  const int rank = gemm.rank();
  Access access = placement.find(id);
  if (std::ranges::none_of(axes, [&](int axis) {
        return placement.graph()[id].shape[axis].is(1) || access.address.stride(axis).is(1);
      })) {
    access = emit_copy(placement, id, row_major(rank), own_node(gemm));
  }
  return {access, access.address.stride(rank - 2), access.address.stride(rank - 1)};
}

// The order that the consumers want, as far as it leaves the columns adjacent.
Order order_of_matrices(const Placement& placement, ValueId id) {
  const int rank = placement.graph()[id].rank();
  Order order = placement.wanted(id);
  if (order.empty()) order = row_major(rank);
  std::ranges::stable_partition(order, [&](int axis) { return axis != rank - 1; });
  return order;
}

// Joins the batch axes, and makes them more rows where all the matrices share `b`.
void join_batches(MatMulCall& call, const Shape& result) {
  const int row_axis = static_cast<int>(result.size()) - 2;
  Affine& a = call.a.start.address;
  Affine& b = call.b.start.address;
  Affine& out = call.out.start.address;
  b.set_stride(row_axis, 0);
  call.batch = regroup_axes(result, {row_major(row_axis + 1)}, {&a, &b, &out})[0];
  call.rows = 1;
  if (call.batch.empty() || !b.strides.back().is(0)) return;
  call.rows = call.batch.back();
  call.a.row_stride = a.strides.back();
  call.out.row_stride = out.strides.back();
  for (Shape* sizes : {&call.batch, &a.strides, &b.strides, &out.strides}) sizes->pop_back();
}

// Gives each run of query heads that share their keys an axis, and then joins what axes it can.
void join_batches(AttentionCall& call, const Shape& keys) {
  std::vector addresses{&call.q.start.address, &call.out.start.address};
  for (auto* mask : {&call.bias, &call.starts}) {
    if (*mask) addresses.push_back(&(*mask)->start.address);
  }
  const int head = static_cast<int>(call.batch.size()) - 1;
  if (head >= 0 && !same(call.batch[head], keys[head])) {
    call.batch.push_back(floor_div(call.batch[head], keys[head]));
    call.batch[head] = keys[head];
    for (Affine* address : addresses) {
      address->set_stride(head + 1, address->stride(head));
      address->set_stride(head, address->stride(head) * call.batch.back());
    }
    for (Matrix* shared : {&call.k, &call.v}) shared->start.address.set_stride(head + 1, 0);
  }
  addresses.insert(addresses.end(), {&call.k.start.address, &call.v.start.address});
  call.batch =
      regroup_axes(call.batch, {row_major(static_cast<int>(call.batch.size()))}, addresses)[0];
}

// Takes out of the plan the routine, among its latest steps, that writes a buffer.
RoutineCall take_writer(Plan& plan, int buffer) {
  const auto writer = std::ranges::find_if(plan.steps | std::views::reverse, [&](const Step& step) {
    return results_of(step) == std::vector{buffer};
  });
  require(writer != plan.steps.rend(), "internal error: a cache is not appended to");
  RoutineCall call = std::get<RoutineCall>(std::move(writer->work));
  plan.steps.erase(std::next(writer).base());
  return call;
}

}  // namespace

void place_unpack(Placement& placement, ValueId id) {
  const ir::Value& value = placement.graph()[id];
  placement.set(id, {at_start(placement, value, 0).buffer, row_major_address(value.shape)});
}

void emit_matmul(Placement& placement, ValueId id) {
  const ir::Value& value = placement.graph()[id];
  const int last = value.rank() - 1;
  const Size depth = placement.graph()[value.operands[0]].shape[last];
  const bool is_quantized = value.quantized_weights() != nullptr;
  const Order order = is_quantized ? row_major(value.rank()) : order_of_matrices(placement, id);
  MatMulCall call{parts_of(placement, value, order), {}, 1, value.shape[last], depth};
  call.b = matrix_operand(placement, value, 1, {last - 1, last});
  if (is_quantized) {
    call.rows = element_count(std::span(value.shape).first(last));
    call.a = {{at_start(placement, value, 0).buffer}, depth, 1};
    placement.set(id, placement.allocate(id, order));
    call.out = {{placement.find(id).buffer}, call.columns, 1};
    call.b.start.address.strides.clear();
  } else {
    call.a = matrix_operand(placement, value, 0, {last});
    placement.set(id, placement.allocate_result(id, order));
    call.out = {placement.find(id), 0, 1};
    join_batches(call, value.shape);
  }
  placement.add_step({.work = std::move(call), .origins = value.origins},
                     is_quantized ? "quantized" : "matmul", value.origins);
}

void emit_attention(Placement& placement, ValueId id) {
  using enum ir::Attention::Operand;
  const ir::Graph& graph = placement.graph();
  const ir::Value& value = graph[id];
  const int last = value.rank() - 1;
  const Shape& keys = graph[value.operands[Keys]].shape;
  const bool decodes = ir::decodes(graph, value);
  const auto optional = [&](int position) -> std::optional<Matrix> {
    if (graph[value.operands[position]].is_empty()) return std::nullopt;
    return matrix_operand(placement, value, position, {last});
  };
  AttentionCall call{*value.as<ir::Attention>(),
                     Shape(value.shape.begin(), value.shape.end() - 2),
                     value.shape[last - 1],
                     keys[last],
                     keys[last - 1],
                     value.shape[last],
                     matrix_operand(placement, value, Query, {last}),
                     matrix_operand(placement, value, Keys, {last - 1, last}),
                     matrix_operand(placement, value, Values, {last}),
                     {},
                     optional(Bias),
                     optional(Starts)};
  const Access out =
      placement.allocate(id, decodes ? row_major(value.rank()) : order_of_matrices(placement, id));
  placement.set(id, out);
  call.out = {out, out.address.stride(last - 1), 1};
  if (decodes) {
    if (!is_dense(call.q.start.address, value.shape, {1, 3}))
      call.q.start =
          emit_copy(placement, value.operands[Query], row_major(value.rank()), own_node(value));
    call.appends = {take_writer(placement.plan(), call.k.start.buffer),
                    take_writer(placement.plan(), call.v.start.buffer)};
    if (value.operands.size() > Sinks) call.sinks = dense_operand(placement, value, Sinks, {0});
  } else {
    join_batches(call, keys);
  }
  placement.add_step({.work = std::move(call), .origins = value.origins}, "attention",
                     value.origins);
}

void emit_conv(Placement& placement, ValueId id) {
  const ir::Graph& graph = placement.graph();
  const ir::Value& value = graph[id];
  const Order order = channels_last(value.rank());
  const ir::Conv& conv = *value.as<ir::Conv>();
  const Access input = dense_operand(placement, value, 0, order);
  const Access out = placement.allocate(id, order);
  ConvCall call{parts_of(placement, value, order),
                graph[value.operands[0]].shape,
                graph[value.operands[1]].shape,
                value.shape,
                input,
                placement.find(value.operands[1]),
                out,
                conv.windows,
                conv.groups,
                conv.exact};
  placement.set(id, call.out);
  placement.add_step({.work = std::move(call), .origins = value.origins}, "conv", value.origins);
}

}  // namespace strobe::plan

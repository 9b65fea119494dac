#include "plan/cost.h"

#include <map>
#include <span>

namespace strobe::plan {
namespace {

// The elements that a step touches in each buffer.
using Traffic = std::map<int, Size>;

void touch(Traffic& traffic, const Access& access, Size elements) {
  traffic[access.buffer] = traffic[access.buffer] + elements;
}

// How many points of `extents` the address tells apart.
Size distinct(const Affine& address, const Shape& extents) {
  Size count = 1;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    if (address.uses(axis)) count = count * extents[axis];
  }
  return count;
}

void touch(Traffic& traffic, const Contraction& call, Size channels, Size depth, Size results) {
  for (const Instruction& instruction : call.epilogue) {
    if (const Load* load = instruction.as<Load>())
      touch(traffic, load->access, distinct(load->access.address, {results, channels}));
  }
  for (const std::optional<Quantization>& each : call.quantized) {
    if (!each) continue;
    const Shape extents{channels, each->block > 0 ? ceil_div(depth, each->block) : 1};
    for (const std::optional<Access>& access : {each->scale, each->zero}) {
      if (access) touch(traffic, *access, distinct(access->address, extents));
    }
  }
}

Size count(const Kernel& kernel, Traffic& traffic) {
  const Size points = element_count(kernel.extents);
  const Size rows = element_count(std::span(kernel.extents).first(kernel.parallel_rank));
  int64_t row_flops = 0;
  int64_t point_flops = 0;
  for (const Instruction& instruction : kernel.body) {
    if (const auto* load = std::get_if<Load>(&instruction.action)) {
      const Size gathered = instruction.per_row ? rows : points;
      touch(traffic, load->access,
            load->lookups.empty() ? distinct(load->access.address, kernel.extents) : gathered);
    } else if (const auto* map = std::get_if<ir::Map>(&instruction.action)) {
      if (map->op != ir::ScalarOp::Cast) ++(instruction.per_row ? row_flops : point_flops);
    } else if (std::holds_alternative<Reduction>(instruction.action)) {
      ++point_flops;
    }
  }
  for (const Store& store : kernel.stores)
    touch(traffic, store.access, store.per_row ? rows : points);
  return rows * row_flops + points * point_flops;
}

Size count(const MatMulCall& call, Traffic& traffic) {
  const Size results = element_count(call.batch) * call.rows * call.columns;
  touch(traffic, call.a.start, distinct(call.a.start.address, call.batch) * call.rows * call.depth);
  touch(traffic, call.b.start,
        distinct(call.b.start.address, call.batch) * call.depth * call.columns);
  touch(traffic, call.out.start, results);
  touch(traffic, call, call.columns, call.depth, results);
  return results * call.depth * 2;
}

Size count(const ConvCall& call, Traffic& traffic) {
  const Size results = element_count(call.output_shape);
  touch(traffic, call.input, element_count(call.input_shape));
  touch(traffic, call.filters, element_count(call.filter_shape));
  touch(traffic, call.out, results);
  touch(traffic, call, call.output_shape[1], call.filter_shape[1], results);
  return results * element_count(std::span(call.filter_shape).subspan(1)) * 2;
}

// How much of a cache is in use is known only on the device, so all of it counts.
Size count(const RoutineCall& call, Traffic& traffic) {
  const bool has_experts = std::holds_alternative<ir::Experts>(call.routine);
  for (const Operand& operand : call.operands) {
    Shape read = operand.shape;
    // No more experts are read than there are choices.
    if (has_experts && read.size() == 3) read[0] = smaller(read[0], call.result.shape[0]);
    if (operand.buffer != kAbsent) touch(traffic, {operand.buffer}, element_count(read));
  }
  const Size results = element_count(call.result.shape);
  touch(traffic, {call.result.buffer}, results);
  if (has_experts) return results * call.operands[ir::Experts::Rows].shape[1] * 2;
  if (std::holds_alternative<ir::LinearAttention>(call.routine)) {
    touch(traffic, {call.part.buffer}, element_count(call.part.shape));
    // Each element of the state decays, and has three multiply-adds.
    return results * call.part.shape[1] * 7;
  }
  const auto* scatter = std::get_if<ir::Scatter>(&call.routine);
  if (scatter && scatter->op) return element_count(call.operands[ir::Scatter::Updates].shape);
  return std::holds_alternative<ir::Scan>(call.routine) ? results : 0;
}

// Those in the band. With starts, the rows are taken to be the last tokens.
Size scores_of(const AttentionCall& call) {
  if (!call.highest) return call.rows * call.keys;
  const Size first_row = call.starts ? call.keys - call.rows : 0;
  const Size side = smaller(larger(call.keys - 1 - first_row - *call.highest, 0), call.rows);
  const Size causal = call.rows * call.keys - floor_div(side * (side + 1), 2);
  if (!call.lowest) return causal;
  return smaller(causal, call.rows * smaller(*call.highest - *call.lowest + 1, call.keys));
}

Size count(const AttentionCall& call, Traffic& traffic) {
  const auto read = [&](const Matrix& matrix, Size rows, Size columns) {
    touch(traffic, matrix.start, distinct(matrix.start.address, call.batch) * rows * columns);
  };
  read(call.q, call.rows, call.depth);
  read(call.k, call.depth, call.keys);
  read(call.v, call.keys, call.value_depth);
  read(call.out, call.rows, call.value_depth);
  if (call.bias) read(*call.bias, call.bias->row_stride.is(0) ? 1 : call.rows, call.keys);
  for (const RoutineCall& append : call.appends) count(append, traffic);
  // Each score is scaled, compared, shifted, raised, summed and divided.
  const int64_t softmax = call.bias ? 7 : 6;
  return element_count(call.batch) * scores_of(call) *
         ((call.depth + call.value_depth) * 2 + softmax);
}

Size count(const LoopCall& call, Traffic& traffic);

Size count(const Step& step, Traffic& traffic) {
  return std::visit([&](const auto& work) { return count(work, traffic); }, step.work);
}

Size count(const LoopCall& call, Traffic& traffic) {
  Size flops = 0;
  for (const Step& step : call.body) flops = flops + count(step, traffic);
  for (const Cursor& cursor : call.cursors) {
    touch(traffic, cursor.along, call.trips * traffic[cursor.buffer]);
    traffic.erase(cursor.buffer);
  }
  return flops * call.trips;
}

}  // namespace

void count_cost(Step& step, const std::vector<Buffer>& buffers) {
  Traffic traffic;
  step.flops = count(step, traffic);
  step.bytes = 0;
  for (const auto& [id, elements] : traffic) {
    step.bytes = step.bytes + smaller(elements, buffers[id].elements) * byte_size(buffers[id].type);
  }
}

}  // namespace strobe::plan

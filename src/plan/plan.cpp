#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "plan/fusion/traversals.h"

namespace strobe::plan {

bool Kernel::is_per_row(const Affine& affine) const {
  for (int axis = parallel_rank; axis < std::ssize(extents); ++axis) {
    if (affine.uses(axis)) return false;
  }
  return true;
}

const Quantization& Contraction::quantized_weights() const {
  const std::optional<Quantization>& weights = quantized[1];
  if (!weights) fail("internal error: a contraction's weights are not quantised");
  return *weights;
}

std::vector<Access> Contraction::parameters() const {
  std::vector<Access> all;
  for (const std::optional<Quantization>& each : quantized) {
    if (each && each->scale) all.push_back(*each->scale);
    if (each && each->zero) all.push_back(*each->zero);
  }
  for (const Instruction& instruction : epilogue) {
    if (const Load* load = instruction.as<Load>()) all.push_back(load->access);
  }
  return all;
}

std::vector<int> buffers_of(const Step& step) {
  std::vector<int> buffers;
  const auto add = [&](const Contraction& call, std::initializer_list<int> own) {
    buffers = own;
    for (const Access& access : call.parameters()) buffers.push_back(access.buffer);
  };
  std::visit(Overloaded{
                 [&](const Kernel& kernel) {
                   for (const Access* access : accesses_of(kernel))
                     buffers.push_back(access->buffer);
                 },
                 [&](const MatMulCall& call) {
                   add(call, {call.a.start.buffer, call.b.start.buffer, call.out.start.buffer});
                 },
                 [&](const ConvCall& call) {
                   add(call, {call.input.buffer, call.filters.buffer, call.out.buffer});
                 },
                 [&](const AttentionCall& call) {
                   buffers = {call.q.start.buffer, call.k.start.buffer, call.v.start.buffer,
                              call.out.start.buffer};
                   for (const auto* mask : {&call.bias, &call.starts}) {
                     if (*mask) buffers.push_back((*mask)->start.buffer);
                   }
                   if (call.sinks) buffers.push_back(call.sinks->buffer);
                 },
                 [](const RoutineCall&) {},
                 [&](const LoopCall& call) {
                   for (const Cursor& cursor : call.cursors)
                     buffers.insert(buffers.end(), {cursor.along.buffer, cursor.start});
                   for (const Step& inner : call.body) {
                     for (const int buffer : buffers_of(inner)) buffers.push_back(buffer);
                   }
                 },
             },
             step.work);
  for (const RoutineCall& call : routines_of(step)) {
    for (const Operand& operand : call.operands) buffers.push_back(operand.buffer);
    buffers.insert(buffers.end(), {call.result.buffer, call.part.buffer});
  }
  std::erase(buffers, kAbsent);
  return buffers;
}

std::vector<int> results_of(const Step& step) {
  std::vector<int> buffers;
  std::visit(Overloaded{
                 [&](const Kernel& kernel) {
                   for (const Store& store : kernel.stores) buffers.push_back(store.access.buffer);
                 },
                 [&](const ConvCall& call) { buffers.push_back(call.out.buffer); },
                 [](const RoutineCall&) {},
                 [&](const LoopCall& call) {
                   for (const Step& inner : call.body) {
                     for (const int buffer : results_of(inner)) buffers.push_back(buffer);
                   }
                   for (const Cursor& cursor : call.cursors) {
                     std::ranges::replace(buffers, cursor.buffer, cursor.along.buffer);
                   }
                 },
                 [&](const auto& call) { buffers.push_back(call.out.start.buffer); },
             },
             step.work);
  for (const RoutineCall& call : routines_of(step)) {
    buffers.push_back(call.result.buffer);
    if (call.part.buffer != kAbsent) buffers.push_back(call.part.buffer);
  }
  return buffers;
}

std::span<const RoutineCall> routines_of(const Step& step) {
  if (const auto* attention = std::get_if<AttentionCall>(&step.work)) return attention->appends;
  const auto* call = std::get_if<RoutineCall>(&step.work);
  return {call, call != nullptr ? 1U : 0U};
}

std::span<const Step> leaves_of(const Step& step) {
  const auto* loop = std::get_if<LoopCall>(&step.work);
  return loop != nullptr ? std::span(loop->body) : std::span(&step, 1);
}

}  // namespace strobe::plan

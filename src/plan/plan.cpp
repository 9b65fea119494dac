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
  const auto with_parameters = [](std::vector<int> buffers, const Contraction& call) {
    for (const Access& access : call.parameters()) buffers.push_back(access.buffer);
    return buffers;
  };
  return std::visit(
      Overloaded{
          [](const Kernel& kernel) {
            std::vector<int> buffers;
            for (const Access* access : accesses_of(kernel)) buffers.push_back(access->buffer);
            return buffers;
          },
          [&](const MatMulCall& call) {
            return with_parameters(
                {call.a.start.buffer, call.b.start.buffer, call.out.start.buffer}, call);
          },
          [&](const ConvCall& call) {
            return with_parameters({call.input.buffer, call.filters.buffer, call.out.buffer}, call);
          },
          [](const AttentionCall& call) {
            std::vector buffers{call.q.start.buffer, call.k.start.buffer, call.v.start.buffer,
                                call.out.start.buffer};
            if (call.bias) buffers.push_back(call.bias->start.buffer);
            return buffers;
          },
          [](const RoutineCall& call) {
            std::vector<int> buffers;
            for (const auto* operands : {&call.operands, &call.results}) {
              for (const Operand& operand : *operands) buffers.push_back(operand.buffer);
            }
            std::erase(buffers, kAbsent);
            return buffers;
          },
          [](const LoopCall& call) {
            std::vector<int> buffers;
            for (const Cursor& cursor : call.cursors) {
              buffers.push_back(cursor.along.buffer);
              if (cursor.start != kAbsent) buffers.push_back(cursor.start);
            }
            for (const Step& inner : call.body) {
              for (const int buffer : buffers_of(inner)) buffers.push_back(buffer);
            }
            return buffers;
          },
      },
      step.work);
}

std::vector<int> results_of(const Step& step) {
  std::vector<int> buffers;
  std::visit(Overloaded{
                 [&](const Kernel& kernel) {
                   for (const Store& store : kernel.stores) buffers.push_back(store.access.buffer);
                 },
                 [&](const ConvCall& call) { buffers.push_back(call.out.buffer); },
                 [&](const RoutineCall& call) {
                   for (const Operand& result : call.results) buffers.push_back(result.buffer);
                   std::erase(buffers, kAbsent);
                 },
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
  return buffers;
}

std::span<const Step> leaves_of(const Step& step) {
  const auto* loop = std::get_if<LoopCall>(&step.work);
  return loop != nullptr ? std::span(loop->body) : std::span(&step, 1);
}

}  // namespace strobe::plan

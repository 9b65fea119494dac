#include "cpu/steps.h"

#include "base/overloaded.h"
#include "base/transformed.h"
#include "cpu/candidates.h"
#include "cpu/conv/strips.h"
#include "plan/loop.h"

namespace strobe::cpu {

STROBE_CANDIDATES(kMatMuls, Candidate<plan::MatMulCall>, kGemv, kNarrowMatMul, kDenseMatMul);
STROBE_CANDIDATES(kByteMatMuls, Candidate<plan::MatMulCall>, kByteMatMul);
STROBE_CANDIDATES(kBFloat16MatMuls, Candidate<plan::MatMulCall>, kBFloat16MatMul);
STROBE_CANDIDATES(kQuantizedMatMuls, Candidate<plan::MatMulCall>, kNibbleMatMul, kBlockedMatMul);
STROBE_CANDIDATES(kConvs, Candidate<plan::ConvCall>, kDepthwiseConv, kWinogradConv, kNarrowConv,
                  kGroupedConv, kByteConv, kBFloat16Conv, kDenseConv);
STROBE_CANDIDATES(kAttentions, Candidate<plan::AttentionCall>, kTiledAttention);
STROBE_CANDIDATES(kDecoders, Candidate<plan::AttentionCall>, kDecodeAttention);

namespace {

std::span<const Candidate<plan::MatMulCall>* const> matmuls_for(const plan::MatMulCall& call,
                                                                const Binding& binding) {
  if (call.quantized[0]) return kByteMatMuls;
  if (call.quantized[1]) return kQuantizedMatMuls;
  if (binding.type_of(call.a.start) == DType::BF16) return kBFloat16MatMuls;
  return kMatMuls;
}

std::vector<RightSides> chosen_right_sides(const auto& candidates, const auto& call,
                                           const Binding& binding) {
  if (!has_constant_right_side(call, binding.plan)) return {};
  return runtime::rank(candidates, call, binding).begin()->second->right_sides(call, binding);
}

BoundLines bind_lines(const plan::Step& step, const Binding& binding) {
  const auto& call = std::get<plan::ConvCall>(step.work);
  const Candidate<plan::ConvCall>& chosen = *runtime::rank(kConvs, call, binding).begin()->second;
  binding.choices.count(chosen.name);
  return chosen.bind_lines(call, binding);
}

// Each kernel of the tail stores one extreme of the first step's results.
BoundStep bind_with_range(const plan::LoopCall& call, const Binding& binding) {
  binding.choices.count("range_in_epilogue");
  std::vector<std::pair<Place, ir::ScalarOp>> extremes;
  for (const plan::Step& step : std::span(call.body).subspan(1)) {
    const auto& kernel = std::get<plan::Kernel>(step.work);
    extremes.emplace_back(Place(kernel.stores[0].access, binding),
                          kernel.body.back().as<plan::Reduction>()->op);
  }
  return [lead = bind_step(call.body[0], binding), extremes](const Launch& launch) {
    Range range;
    lead({launch.buffers, launch.queue, launch.workspace, &range});
    for (const auto& [place, op] : extremes) *place.in(launch) = range.extreme(op);
  };
}

BoundStep bind_loop(const plan::LoopCall& call, const Binding& binding) {
  if (call.has_tail) return bind_with_range(call, binding);
  if (call.in_strips) {
    binding.choices.count("strips");
    const auto bind = [&](const plan::Step& step) { return bind_lines(step, binding); };
    return bind_strips(call, transformed(call.body, bind), binding);
  }
  std::vector<BoundStep> body;
  body.reserve(call.body.size());
  for (const plan::Step& step : call.body) body.push_back(bind_step(step, binding));
  return [body = std::move(body), cursors = plan::Cursors(call, binding.plan.buffers,
                                                          binding.values)](const Launch& launch) {
    std::vector<std::byte*> buffers(launch.buffers.begin(), launch.buffers.end());
    for (int64_t trip = 0; trip < cursors.trips(); ++trip) {
      launch.queue.deadline.check();
      cursors.move(trip, buffers);
      for (const BoundStep& step : body) step({buffers, launch.queue, launch.workspace});
    }
  };
}

}  // namespace

BoundStep bind_step(const plan::Step& step, const Binding& binding) {
  return std::visit(
      Overloaded{
          [&](const plan::LoopCall& call) { return bind_loop(call, binding); },
          [&](const plan::MatMulCall& call) {
            return runtime::select(matmuls_for(call, binding), call, binding, binding.choices);
          },
          [&](const plan::ConvCall& call) {
            return runtime::select(kConvs, call, binding, binding.choices);
          },
          [&](const plan::AttentionCall& call) {
            if (!call.appends.empty())
              return runtime::select(kDecoders, call, binding, binding.choices);
            return runtime::select(kAttentions, call, binding, binding.choices);
          },
          [&](const plan::RoutineCall& call) {
            return std::visit([&](const auto& kind) { return bind_routine(kind, call, binding); },
                              call.routine);
          },
          [&](const plan::Kernel& kernel) { return bind_step(kernel, binding); },
      },
      step.work);
}

std::vector<RightSides> constant_right_sides(const plan::Step& step, const Binding& binding) {
  return std::visit(
      Overloaded{
          [&](const plan::MatMulCall& call) {
            return chosen_right_sides(matmuls_for(call, binding), call, binding);
          },
          [&](const plan::ConvCall& call) { return chosen_right_sides(kConvs, call, binding); },
          [&](const plan::RoutineCall& call) { return constant_experts(call, binding); },
          [](const auto&) { return std::vector<RightSides>(); },
      },
      step.work);
}

}  // namespace strobe::cpu

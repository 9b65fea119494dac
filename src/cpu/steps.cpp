#include "cpu/steps.h"

#include "base/overloaded.h"
#include "plan/loop.h"

namespace strobe::cpu {
namespace {

BoundStep bind_loop(const plan::LoopCall& call, const Binding& binding) {
  std::vector<BoundStep> body;
  body.reserve(call.body.size());
  for (const plan::Step& step : call.body) body.push_back(bind_step(step, binding));
  return [body = std::move(body), cursors = plan::Cursors(call, binding.plan.buffers,
                                                          binding.values)](const Launch& launch) {
    std::vector<std::byte*> buffers(launch.buffers.begin(), launch.buffers.end());
    for (int64_t trip = 0; trip < cursors.trips(); ++trip) {
      cursors.move(trip, buffers);
      for (const BoundStep& step : body) step({buffers, launch.queue, launch.workspace});
    }
  };
}

}  // namespace

BoundStep bind_step(const plan::Step& step, const Binding& binding) {
  return std::visit(Overloaded{
                        [&](const plan::LoopCall& call) { return bind_loop(call, binding); },
                        [&](const plan::RoutineCall& call) {
                          return std::visit(
                              [&](const auto& kind) { return bind_routine(kind, call, binding); },
                              call.routine);
                        },

                        [&](const auto& work) { return bind_step(work, binding); },
                    },
                    step.work);
}

std::vector<RightSides> constant_right_sides(const plan::Step& step, const Binding& binding) {
  return std::visit(Overloaded{
                        [](const plan::Kernel&) { return std::vector<RightSides>(); },
                        [](const plan::AttentionCall&) { return std::vector<RightSides>(); },
                        [](const plan::LoopCall&) { return std::vector<RightSides>(); },
                        [&](const auto& call) { return constant_right_sides(call, binding); },
                    },
                    step.work);
}

}  // namespace strobe::cpu

#include <algorithm>

#include "cpu/passes/passes.h"

namespace strobe::cpu {

void free_unreduced_axes(plan::Plan& plan) {
  for (plan::Step& step : plan.steps) {
    auto* kernel = std::get_if<plan::Kernel>(&step.work);
    const auto reduces = [](const plan::Instruction& each) {
      return each.as<plan::Reduction>() != nullptr;
    };
    if (kernel == nullptr || kernel->parallel_rank > 0 ||
        std::ranges::any_of(kernel->body, reduces) ||
        std::ranges::any_of(kernel->stores, &plan::Store::per_row)) {
      continue;
    }
    kernel->parallel_rank = static_cast<int>(kernel->extents.size());
    for (plan::Instruction& instruction : kernel->body) instruction.per_row = true;
    for (plan::Store& store : kernel->stores) store.per_row = true;
  }
}

}  // namespace strobe::cpu

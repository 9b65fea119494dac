#include <algorithm>

#include "cuda/passes/passes.h"

namespace strobe::cuda {

void hoist_summaries(plan::Plan& plan) {
  std::ranges::stable_partition(plan.steps, [&](const plan::Step& step) {
    if (!std::holds_alternative<plan::Kernel>(step.work)) return false;
    const std::vector<int> results = results_of(step);
    bool reads_varying = false;
    for (const int id : buffers_of(step)) {
      const plan::Buffer& buffer = plan.buffers[id];
      const bool is_given = buffer.kind == plan::Buffer::Kind::Input || buffer.weight;
      if (!is_given && (std::ranges::count(results, id) == 0 || !buffer.elements.is_static()))
        return false;
      reads_varying = reads_varying || !buffer.elements.is_static();
    }
    return reads_varying;
  });
}

}  // namespace strobe::cuda

#pragma once

#include <memory>
#include <vector>

#include "cuda/gpu_plan.h"
#include "cuda/runtime/device.h"

namespace strobe::cuda {

// Makes the plan's actions for these sizes, and compiles their kernels. `weights` has a block for
// each buffer that is constant. All arguments but the last two must outlive the launcher.
std::unique_ptr<runtime::Launcher> make_launcher(Device& device, const GpuPlan& plan,
                                                 const std::vector<Block>& weights,
                                                 ir::TapeValues values,
                                                 const runtime::Queue& queue);

}  // namespace strobe::cuda

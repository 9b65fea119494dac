#pragma once

#include <vector>

#include "plan/fusion/fusion.h"
#include "plan/planner.h"

namespace strobe::plan {

// Turns a fused graph into buffers and steps. The temporaries have no place in the arena yet.
Plan emit_steps(const ir::Graph& graph, const std::vector<Group>& groups, const Passes& passes,
                bool fusion);

}  // namespace strobe::plan

#pragma once

#include <vector>

#include "cpu/gemm/packing.h"

// How each kind of step is bound.
namespace strobe::cpu {

BoundStep bind_step(const plan::Step& step, const Binding& binding);

BoundStep bind_step(const plan::Kernel& kernel, const Binding& binding);

BoundStep bind_routine(const ir::Scan& scan, const plan::RoutineCall& call, const Binding& binding);
BoundStep bind_routine(const ir::Sort& sort, const plan::RoutineCall& call, const Binding& binding);
BoundStep bind_routine(const ir::Scatter& scatter, const plan::RoutineCall& call,
                       const Binding& binding);
BoundStep bind_routine(const ir::Append& append, const plan::RoutineCall& call,
                       const Binding& binding);
BoundStep bind_routine(const ir::Compact& compact, const plan::RoutineCall& call,
                       const Binding& binding);
BoundStep bind_routine(const ir::Suppress& suppress, const plan::RoutineCall& call,
                       const Binding& binding);
BoundStep bind_routine(const ir::Experts& experts, const plan::RoutineCall& call,
                       const Binding& binding);
BoundStep bind_routine(const ir::LinearAttention& attention, const plan::RoutineCall& call,
                       const Binding& binding);

// Those of an Experts that are weights. Any other routine has none.
std::vector<RightSides> constant_experts(const plan::RoutineCall& call, const Binding& binding);

// The step's right-hand sides that are weights and lie the same in every Run. It is not a loop.
std::vector<RightSides> constant_right_sides(const plan::Step& step, const Binding& binding);

}  // namespace strobe::cpu

#pragma once

#include "cpu/bound_step.h"

// Convolutions that feed one another, run together over a few lines at a time, so that what passes
// between them never leaves a core's cache.
namespace strobe::cpu {

// Given those of the step, bound.
BoundStep bind_strips(const plan::LoopCall& call, std::vector<BoundLines> convs,
                      const Binding& binding);

}  // namespace strobe::cpu

#pragma once

#include <optional>

#include "cpu/bound_step.h"

namespace strobe::cpu {

// For a kernel that sums gathered floats by weights, or takes their maximum, as interpolation does.
// Indices and weights are read once for all the channels, which are an axis that only the gather
// and the result use. Nothing if the kernel is of another form.
std::optional<BoundStep> bind_weighted_gather(const plan::Kernel& kernel, const Binding& binding);

}  // namespace strobe::cpu

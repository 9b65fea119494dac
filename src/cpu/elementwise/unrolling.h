#pragma once

#include <optional>

#include "plan/plan.h"

namespace strobe::cpu {

// The kernel with static sizes and its reduced axes written out, so that a total stays in registers
// from one term to the next. Nothing if it reduces no axis, or too many points.
std::optional<plan::Kernel> unrolled(const plan::Kernel& kernel, ir::TapeValues values);

}  // namespace strobe::cpu

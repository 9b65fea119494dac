#pragma once

#include "plan/placement/placement.h"

// Each appends the step for one value, after copies of the operands that do not lie as it needs.
namespace strobe::plan {

void schedule_matmul(Placement& placement, ValueId id);
void schedule_conv(Placement& placement, ValueId id);
void schedule_attention(Placement& placement, ValueId id);

}  // namespace strobe::plan

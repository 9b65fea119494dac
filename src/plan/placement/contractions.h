#pragma once

#include "plan/placement/placement.h"

// Each appends the step for one value, after copies of the operands that do not lie as it needs.
namespace strobe::plan {

void place_unpack(Placement& placement, ValueId id);
void emit_matmul(Placement& placement, ValueId id);
void emit_conv(Placement& placement, ValueId id);
void emit_attention(Placement& placement, ValueId id);

}  // namespace strobe::plan

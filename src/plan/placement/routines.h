#pragma once

#include "plan/placement/placement.h"

namespace strobe::plan {

// Appends the step for a routine, after copies of the operands that do not lie as it needs.
void emit_routine(Placement& placement, ValueId id);

// Notes each output that may share its buffer with the input that a routine updates.
void allow_updates_in_place(Plan& plan);

}  // namespace strobe::plan

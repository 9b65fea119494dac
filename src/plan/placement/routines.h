#pragma once

#include "plan/placement/placement.h"

namespace strobe::plan {

// Appends the step for a routine, after copies of the operands that do not lie as it needs.
void emit_routine(Placement& placement, ValueId id);

// Gives the value's further results, which are the Parts that follow it, these places.
void place_results(Placement& placement, ValueId id, const std::vector<Access>& results);

// Notes each output that may share its buffer with the input that a routine updates.
void allow_updates_in_place(Plan& plan);

}  // namespace strobe::plan

#pragma once

#include "plan/fusion/fusion.h"
#include "plan/placement/placement.h"

namespace strobe::plan {

// Every address, index and bound's index in it.
std::vector<Affine*> expressions_of(Kernel& kernel);

// Puts the kernel in its final form: few axes, in `order`, with the reduced ones last.
void arrange(Kernel& kernel, const Order& order, const std::vector<int>& reduced);

// Appends the kernel that computes a group, and places the values that it stores.
void emit_group(Placement& placement, const Group& group);

// The value, dense in `order`. If it does not lie so, a copy is appended at `consumer`'s expense.
Access require_dense(Placement& placement, ValueId id, const Order& order,
                     const ir::Origins& consumer);

// The same, but always a copy.
Access emit_copy(Placement& placement, ValueId id, const Order& order, const ir::Origins& consumer);

// The same, to a given place.
void emit_copy_to(Placement& placement, ValueId id, const Access& copy, const Order& order,
                  const ir::Origins& consumer);

}  // namespace strobe::plan

#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"

// What back ends need to know of a kernel's structure.
namespace strobe::plan {

// One pass over the reduced axes. A result that needs a finished fold waits for a later pass.
// An operation is an index into the body, or the body's size plus an index into the stores.
struct Pass {
  std::vector<int> before;  // Operations that run once for the row.
  std::vector<int> folds;   // Started before the pass.
  std::vector<int> during;  // Operations, folds and stores too, that run at each reduced point.
};

struct PassOrder {
  std::vector<Pass> passes;
  // Results at each reduced point that a later pass uses without computing them again.
  std::vector<int> kept;
};

// `can_keep` says whether the device can hold a whole row's results from one pass to the next.
PassOrder order_passes(const Kernel& kernel, bool can_keep);

// The loads' accesses and then the stores'.
std::vector<const Access*> accesses_of(const Kernel& kernel);
std::span<const Bound> bounds_of(const Instruction& instruction);

// The access that moves along the most points, and among equals a load. It should set the order in
// which memory is walked.
const Access& widest_access(const Kernel& kernel, ir::TapeValues values);

}  // namespace strobe::plan

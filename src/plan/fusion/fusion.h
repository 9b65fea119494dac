#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

namespace strobe::plan {

// One value as a group sees it: at these indices, wherever these bounds hold.
struct Term {
  ValueId value;
  IndexMap index;
  std::vector<Bound> bounds;
  // If not computed here, it is loaded from memory.
  bool computed = false;
  bool stored = false;
  // Terms of the same group. A gather lists its indices only.
  std::vector<int> operands;
};

// The values that one kernel computes. Term 0 is the root, whose axes are the group's first axes
// and whose place in the graph says when the kernel runs.
struct Group {
  Shape extents;
  std::vector<int> reduced;
  std::vector<Term> terms;

  ValueId root() const { return terms[0].value; }
};

// Covers every map, reduction, gather and checked view with groups, in running order.
//   1. A value is computed inside its consumer if it has one use there, or is cheap.
//   2. Reductions over the same rows share a kernel with the maps that broadcast them back.
// If not `enabled`, each gets a group of its own.
std::vector<Group> fuse(const ir::Graph& graph, bool enabled);

// One line for each group: what it stores, computes and loads.
std::string print(const std::vector<Group>& groups);

}  // namespace strobe::plan

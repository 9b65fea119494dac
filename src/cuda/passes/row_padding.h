#pragma once

#include <vector>

#include "plan/fusion/fusion.h"

namespace strobe::plan {

// A GPU's unit of memory traffic. cuBLASLt's fast kernels need rows aligned to half of it.
inline constexpr int64_t kRowAlignment = 32;

// For each value, whether its rows should each start on a multiple of kRowAlignment: they would not
// do so if dense, and only matmuls and reductions along them write and read it. The scores of an
// attention are such. Anything else may want to treat it as one long row, or to have it dense.
std::vector<bool> rows_to_pad(const ir::Graph& graph, const std::vector<Group>& groups);

}  // namespace strobe::plan

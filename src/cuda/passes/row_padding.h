#pragma once

#include <vector>

#include "plan/fusion/fusion.h"

namespace strobe::cuda {

// For each value, the bytes on whose multiples its rows should start, or 0. That is a sector if
// they would not do so if dense, and only matmuls and reductions along them write and read it. The
// scores of an attention are such. Anything else may want to treat it as one long row, or to have
// it dense.
std::vector<int64_t> row_alignments(const ir::Graph& graph, const std::vector<plan::Group>& groups);

}  // namespace strobe::cuda

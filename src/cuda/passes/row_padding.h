#pragma once

#include <vector>

#include "plan/fusion/fusion.h"

namespace strobe::cuda {

// For each value, the bytes on whose multiples its rows should start, or 0. Ragged rows are padded
// to whole sectors if only matmuls and reductions along them use the value, as with an attention's
// scores. Anything else may want to treat it as one long row, or to have it dense.
std::vector<int64_t> row_alignments(const ir::Graph& graph, const std::vector<plan::Group>& groups);

}  // namespace strobe::cuda

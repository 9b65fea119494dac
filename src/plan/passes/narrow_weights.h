#pragma once

#include <optional>

#include "ir/builder.h"

// Ways to read constants of 4 bits, and floats of 8, without widening them first.
namespace strobe::plan {

// A matmul of floats by such codes, in any layout, as one that `has_blocked_weights`. Rearranging
// them is left to fold. Nothing if their blocks or their depth do not allow it.
std::optional<ir::Tensor> with_blocked_weights(ir::Tensor contraction);

// Makes each Gather of a table's dequantised rows a Dequantize of the rows that it picks.
void gather_codes(ir::Graph& graph);

}  // namespace strobe::plan

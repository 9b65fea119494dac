#pragma once

#include <optional>

#include "cpu/elementwise/tiled_kernel.h"

namespace strobe::cpu {

// The link that combines the accumulator, as the first operand, with a patch.
std::optional<Link::Op> link_for(ir::ScalarOp op);

// Sets each operation's `is_chained`.
void mark_chained(std::vector<Operation>& operations);

// Replaces the chained operations in the kernel's passes by as few chains as their order allows.
void form_chains(TiledKernel& tiled);

}  // namespace strobe::cpu

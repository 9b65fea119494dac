#pragma once

#include <optional>

#include "cpu/elementwise/tiled_kernel.h"

namespace strobe::cpu {

// The link that combines the accumulator, as the first operand, with a patch.
std::optional<Link::Op> link_for(ir::ScalarOp op);

// Sets each operation's `is_piped`.
void mark_piped(std::vector<Operation>& operations);

// Replaces the piped operations in the kernel's traversals by as few pipelines as their order
// allows.
void form_pipelines(TiledKernel& tiled);

// Of all the piped operations and stores.
Pipeline as_one_pipeline(const std::vector<Operation>& operations);

}  // namespace strobe::cpu

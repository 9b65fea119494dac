#pragma once

#include "cpu/elementwise/tiled_kernel.h"

namespace strobe::cpu {

// Sets the kernel's tile, and its cycles, to those of the pair of axes with the least estimate.
// Its traversals must be set, though not yet formed into pipelines.
void choose_tile(TiledKernel& tiled);

}  // namespace strobe::cpu

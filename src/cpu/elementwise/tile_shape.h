#pragma once

#include "cpu/elementwise/tiled_kernel.h"

namespace strobe::cpu {

// Sets the kernel's tile, and its cycles, to those of the pair of axes with the least estimate.
// Its passes must be set, though not yet formed into chains.
void choose_tile(TiledKernel& tiled);

}  // namespace strobe::cpu

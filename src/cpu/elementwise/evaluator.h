#pragma once

#include "cpu/elementwise/tiled_kernel.h"

// Runs parts of a kernel on the calling thread.
namespace strobe::cpu {

// The parallel tiles from `first` to before `end`.
void run_tiles(const TiledKernel& kernel, const Microkernels& microkernels,
               std::span<std::byte* const> buffers, int64_t first, int64_t end);

// One traversal over one share of the reduced tiles. Every share of the earlier traversals must be
// done. They leave their totals in `partials`, which has TiledKernel::share_bytes for each.
void run_share(const TiledKernel& kernel, const Microkernels& microkernels,
               std::span<std::byte* const> buffers, size_t traversal, int64_t share,
               std::byte* partials);

}  // namespace strobe::cpu

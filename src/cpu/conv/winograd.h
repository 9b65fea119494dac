#pragma once

#include "cpu/gemm/packing.h"

// Winograd's convolution, for 3 x 3 filters at stride 1. With squares of 4 x 4 outputs it
// multiplies a quarter as often, but its filters are four times as large; with 2 x 2, 4/9 and 16/9.
namespace strobe::cpu {

// A run of panels, each [points, depth, width].
void transform_filters(const RightSides& sides, const Microkernels& microkernels,
                       const std::byte* source, std::byte* result, const runtime::Queue& queue);
int64_t transformed_bytes(const RightSides& sides, const Microkernels& microkernels);

}  // namespace strobe::cpu

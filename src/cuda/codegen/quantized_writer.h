#pragma once

#include "cuda/codegen/source_writer.h"

namespace strobe::cuda {

// For a device function that multiplies by blocked weights: x, codes, scales, zeros, bias, out,
// rows and columns. The zeros and the bias may be null.
std::string quantized_arguments(const plan::MatMulCall& call, const Target& target,
                                SourceWriter& out);

}  // namespace strobe::cuda

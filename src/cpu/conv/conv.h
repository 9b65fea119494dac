#pragma once

#include "cpu/candidates.h"

namespace strobe::cpu {

// As a matrix for each group, or as one for all.
RightSides filters_as_right_sides(const plan::ConvCall& call, int64_t matrices,
                                  const Binding& binding);

// How far beyond an output's own place in the input lies what the next line of outputs reads first.
int64_t reach_bytes(const plan::ConvCall& call, const Binding& binding);

// Whether a row of taps is read as one run.
bool joins_pixels(int64_t pixel_bytes, int64_t groups, const ir::Window& along);

// Whether the depthwise candidate takes a convolution.
bool is_depthwise(const ir::Shape& filters, int64_t groups);

// Whether its shape is one that Winograd's method takes.
bool suits_winograd(const plan::ConvCall& call);

extern const Candidate<plan::ConvCall> kNarrowConv;

}  // namespace strobe::cpu

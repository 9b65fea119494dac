#pragma once

#include "cpu/candidates.h"

namespace strobe::cpu {

RightSides filters_as_right_sides(const plan::ConvCall& call, const Binding& binding);

extern const Candidate<plan::ConvCall> kNarrowConv;

}  // namespace strobe::cpu

#pragma once

#include "ir/builder.h"

namespace strobe::plan {

// An operand of 8-bit integers less its zero point, as floats.
struct Centred {
  ir::Tensor values, zero;
};

// The i32 sums of a contraction of such operands, by float contractions, which every device does
// fast. They are exact: an operand has 9 bits, which even TF32 holds, and the depth is cut into
// parts whose sums stay within the 24 bits of a float. Nothing if a filter has too many taps for
// that.
std::optional<ir::Tensor> exact_in_floats(const ir::Value& contraction, Centred a, Centred b);

}  // namespace strobe::plan

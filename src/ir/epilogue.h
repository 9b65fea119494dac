#pragma once

#include <limits>
#include <optional>

#include "ir/body.h"

namespace strobe::ir {

// What a contraction does to each sum before storing it. Instruction 0 is the sum, and the last is
// cast to the result's type and stored. The others are maps, each just after the literals and loads
// that it takes. An empty one stores the sums.
//
// In a graph, a load's buffer is a position among the contraction's operands. Its address has a
// stride of 1 along one of these axes, or along neither if it reads a scalar.
using Epilogue = Body;
inline constexpr int kResultAxis = 0;  // The operand has the result's shape, and lies as it does.
inline constexpr int kChannelAxis = 1;

bool loads_only(const Epilogue& epilogue, DType type);
// What its loads along the result's axis read.
std::vector<int> whole_operands(const Epilogue& epilogue);

// The part that follows an instruction, whose result stands for the sum.
Epilogue part_after(const Epilogue& epilogue, int last);

// An epilogue's start, as far as it is clamp(sum * scale + bias + addend, low, high) with vectors
// for the scale and the bias. That is the part that libraries and register tiles have.
struct LinearHead {
  std::optional<Access> scale, bias, addend;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Epilogue rest;

  bool clamps() const { return low != LinearHead{}.low || high != LinearHead{}.high; }
  bool is_only_bias() const { return !scale && !addend && !clamps() && rest.empty(); }
};
LinearHead linear_head(const Epilogue& epilogue);

// What is left to do if the sums come multiplied by its head's scale.
Epilogue without_scale(const Epilogue& epilogue);

}  // namespace strobe::ir

#pragma once

#include "ir/builder.h"

namespace strobe::ir {

// An Attention and its operands. The bias and the starts need only broadcast.
struct Attending {
  Tensor q, k, v;
  Attention how;
  std::optional<Tensor> bias, starts;

  Shape scores_shape() const;
  Tensor as_primitive() const;

  // The others spell it in plain primitives, for a device that declines it and for an operator that
  // gives out a part. Nothing beyond the band may count, and empty rows are zeroed.
  struct Scores {
    Tensor scaled, capped, masked;
  };
  Scores scores() const;
  static Tensor weights(Tensor scores);
  Tensor mix(Tensor weights) const;
};

// The operands of one that has been built.
Attending attending(const Attention& how, const std::vector<Tensor>& operands);

}  // namespace strobe::ir

#pragma once

#include "ir/builder.h"

namespace strobe::ir {

// An Attention and its operands. The bias and the starts need only broadcast.
struct Attending {
  Tensor q, k, v;
  Attention how;
  std::optional<Tensor> bias, starts, sinks;

  Shape scores_shape() const;
  Tensor as_primitive() const;

  // The others spell it in plain primitives, for a device that declines it and for an operator that
  // gives out a part. Nothing beyond the band may count, and empty rows are zeroed.
  struct Scores {
    Tensor scaled, capped, masked;
  };
  Scores scores() const;
  Tensor weights(Tensor scores) const;
  Tensor mix(Tensor weights) const;
};

// The f32 numbers that a cache's rows stand for, before any scale. A byte of U8 holds two, each
// plus 8, from the low bits up.
Tensor numbers_in_cache(Tensor rows);

// How many of so many tokens a sliding cache holds: see Append.
Tensor tokens_in_cache(Tensor tokens, Size capacity, int64_t window);

// The operands of one that has been built.
Attending attending(const Attention& how, const std::vector<Tensor>& operands);

}  // namespace strobe::ir

#pragma once

#include <optional>

#include "ir/attention.h"
#include "onnx/compose.h"

// The parts that all attention operators share. Queries, keys and values are
// [batch, heads, length, head size], and scores are [batch, heads, queries, keys]. Keys and values
// may have fewer heads than queries; each then serves a run of adjacent query heads.
namespace strobe::onnx {

// [batch, length, heads * head size] as [batch, heads, length, head size], and back.
Tensor split_heads(Tensor x, int64_t heads);
Tensor merge_heads(Tensor x);

// Rotary embedding of the leading 2 * n elements of each head. A pair is adjacent if `interleaved`,
// and otherwise n apart. `cos` and `sin` are [batch or 1, length, n]; or else they are tables of n
// columns, whose rows are picked by `positions` of shape [batch or 1, length].
Tensor rotate(Tensor x, Tensor cos, Tensor sin, bool interleaved,
              std::optional<Tensor> positions = {});

// With no masks yet. The default scale is 1 / sqrt(head size). A row that sees no key gives zeros:
// padding makes such rows, and a NaN in one would reach real tokens in the next layer.
ir::Attending attending(Tensor q, Tensor k, Tensor v, std::optional<double> scale);

}  // namespace strobe::onnx

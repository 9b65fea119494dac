#pragma once

#include <optional>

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

// scale * q k', in float or wider. The default scale is 1 / sqrt(head size).
Tensor attention_scores(Tensor q, Tensor k, std::optional<double> scale);

// Whether each key is at or before its query, when the first query has the position `first`: an
// i64 that broadcasts against the scores.
Tensor is_causal(Tensor scores, Tensor first);

// The scores with minus infinity wherever `visible`, which broadcasts to them, is false.
Tensor hide(Tensor scores, Tensor visible);

// Softmax over the keys, except that a row of minus infinity gets zeros. Padding makes such rows,
// and a NaN in one would reach real tokens in the next layer.
Tensor attention_weights(Tensor scores);

// The weighted sums of the values.
Tensor attend(Tensor weights, Tensor v);

}  // namespace strobe::onnx

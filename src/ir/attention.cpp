#include "ir/attention.h"

#include <limits>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

namespace strobe::ir {
namespace {

// A product for each head of `a`, where a head of `b` may serve several.
Tensor matmul_by_heads(Tensor a, Tensor b) {
  const int axis = a.rank() - 3;
  if (axis < 0 || a.extent(axis) == b.extent(axis)) return matmul(a, b);
  Shape shape = a.shape();
  shape[axis] = floor_div(a.extent(axis), b.extent(axis));
  shape.insert(shape.begin() + axis, b.extent(axis));
  const Tensor product = matmul(reshape(a, shape), insert_axis(b, axis + 1));
  shape = a.shape();
  shape.back() = b.shape().back();
  return reshape(product, shape);
}

}  // namespace

Shape Attending::scores_shape() const {
  Shape shape = q.shape();
  shape.back() = k.shape().back();
  return shape;
}

Tensor Attending::as_primitive() const {
  const Tensor none = q.builder().number(DType::I32, 0, {0});
  Shape shape = scores_shape();
  const Tensor terms = bias ? broadcast(*bias, shape) : none;
  shape.back() = shape[q.rank() - 2] = 1;
  const Tensor positions = starts ? broadcast(*starts, shape) : none;
  shape = q.shape();
  if (v.type() != DType::U8) shape.back() = v.shape().back();
  std::vector operands{q, k, v, terms, positions};
  if (sinks) operands.push_back(*sinks);
  return q.builder().add(how, operands, q.type(), shape);
}

Attending::Scores Attending::scores() const {
  // Unscaled scores can overflow float16.
  const Tensor scaled = q.type() == DType::F16
                            ? widen(matmul_by_heads(narrow(widen(q) * how.scale, q.type()), k))
                            : widen(matmul_by_heads(q, k)) * how.scale;
  const Tensor capped = how.softcap > 0 ? tanh(scaled / how.softcap) * how.softcap : scaled;
  Tensor masked = capped;
  const Shape& shape = scaled.shape();
  if (bias) masked = masked + broadcast(*bias, shape);
  if (bias && how.hidden)
    masked = select(equal(broadcast(*bias, shape), kNoScore), *how.hidden, masked);
  // The tests have the shape of the scores, so that the softmax's kernel does them.
  const auto ahead_of = [&](Size reach) {
    const Affine ahead = Affine::of_axis(q.rank() - 1) + Affine::of_axis(q.rank() - 2, -1, -reach);
    return q.builder().iota(ahead, shape);
  };
  const Tensor start = starts ? cast(broadcast(*starts, shape), DType::I64) : q.builder().iota({});
  if (how.lowest) masked = select(less(ahead_of(*how.lowest), start), kNoScore, masked);
  if (how.highest) masked = select(less(start, ahead_of(*how.highest)), kNoScore, masked);
  return {scaled, capped, masked};
}

Tensor Attending::weights(Tensor scores) const {
  const int keys = scores.rank() - 1;
  if (sinks) {
    const Tensor sink = along_axis(*sinks, keys - 2, scores.rank());
    const Tensor peak = maximum(reduce(ScalarOp::Max, scores, {keys}), sink);
    const Tensor powers = exp(scores - peak);
    return powers / (sum(powers, {keys}) + exp(sink - peak));
  }
  const double floor = scores.type() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                   : std::numeric_limits<float>::lowest();
  const Tensor powers = exp(scores - maximum(reduce(ScalarOp::Max, scores, {keys}), floor));
  // Any other row's peak adds 1 to its total.
  return powers * (1 / maximum(sum(powers, {keys}), 1));
}

Tensor Attending::mix(Tensor weights) const {
  Tensor values = v;
  if (how.has_cache && starts && how.highest) {
    // What a cache holds beyond that may be NaN, which a weight of zero keeps.
    const int row = v.rank() - 2;
    const Affine beyond = Affine::of_axis(row, 1, -q.extent(row) - *how.highest);
    const Tensor start = cast(broadcast(slice(*starts, row - 1, 0, 1), v.shape()), DType::I64);
    values = select(less(v.builder().iota(beyond, v.shape()), start), v, 0);
  }
  return matmul_by_heads(narrow(weights, v.type()), values);
}

Tensor numbers_in_cache(Tensor rows) {
  if (rows.type() != DType::U8) return cast(rows, DType::F32);
  Shape shape = rows.shape();
  shape.back() = shape.back() * 2;
  return reshape(cast(unpack_bits(rows, 4), DType::F32) - 8, shape);
}

Tensor tokens_in_cache(Tensor tokens, Size capacity, int64_t window) {
  const Tensor most = size_as(tokens.builder(), capacity, tokens.type());
  const Tensor stride = most - static_cast<double>(window - 1);
  return tokens - (maximum(tokens - most, 0) + stride - 1) / stride * stride;
}

Attending attending(const Attention& how, const std::vector<Tensor>& operands) {
  const auto given = [&](int position) {
    const bool is_given = position < std::ssize(operands) && !operands[position].is_empty();
    return is_given ? std::optional(operands[position]) : std::nullopt;
  };
  using enum Attention::Operand;
  return {operands[Query], operands[Keys], operands[Values], how,
          given(Bias),     given(Starts),  given(Sinks)};
}

}  // namespace strobe::ir

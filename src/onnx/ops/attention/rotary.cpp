// Rotary position embeddings.

#include "onnx/ops/attention/attention.h"

namespace strobe::onnx {
namespace {

struct Angles {
  Tensor cos, sin;
  std::optional<Tensor> positions;
};

// `x` has batch first, the elements of a head last, and its tokens on `token_axis`. The two
// elements of a pair get an axis of their own, along which a view swaps them.
Tensor turn(Tensor x, int token_axis, const Angles& angles, bool interleaved) {
  require_rank(angles.cos, angles.positions ? 2 : 3, "cos_cache");
  require_shape(angles.sin, angles.cos.shape(), "sin_cache");
  const Size count = angles.cos.shape().back();
  const Tensor tokens = angles.positions.value_or(angles.cos);
  require(tokens.rank() == (angles.positions ? 2 : 3) && count * 2 <= x.extent(3) &&
              (tokens.extent(0).is(1) || tokens.extent(0) == x.extent(0)) &&
              tokens.extent(1) == x.extent(token_axis),
          "{} angles for tokens of shape {} do not fit heads of shape {}", count.sample(),
          describe(tokens.shape()), describe(x.shape()));
  const int pair_axis = interleaved ? 4 : 3;
  Shape shape{x.extent(0), x.extent(1), x.extent(2), count};
  shape.insert(shape.begin() + pair_axis, 2);
  const Affine batch = tokens.extent(0).is(1) ? Affine{} : Affine::of_axis(0);
  const Affine token = Affine::of_axis(token_axis);
  const Affine column = Affine::of_axis(interleaved ? 3 : 4);
  // Looking an angle up for each element that uses it keeps the whole rotation in one kernel.
  const auto spread = [&](Tensor table) {
    if (!angles.positions) return widen(view(table, {batch, token, column}, shape));
    const Tensor row = cast(view(tokens, {batch, token}, shape), DType::I64);
    return widen(gather(table, {{}, column}, shape, {0}, {row}));
  };

  const Tensor leading = slice(x, 3, 0, count * 2);
  const Tensor pairs = widen(reshape(leading, shape));
  const Tensor is_first = equal(x.builder().iota(Affine::of_axis(pair_axis), shape), 0);
  const Tensor crossed = flip(pairs, pair_axis) * spread(angles.sin);
  const Tensor turned = pairs * spread(angles.cos) + select(is_first, -crossed, crossed);
  return ir::concat({reshape(narrow(turned, x.type()), leading.shape()),
                     slice(x, 3, count * 2, x.extent(3) - count * 2)},
                    3);
}

// Rotates input 0, which has its heads either apart or side by side.
Tensor rotate_input(Call& x, int64_t heads, const Angles& angles) {
  const bool interleaved = x.node().flag("interleaved");
  require_rank(x[0], "the input", 3, 4);
  if (x[0].rank() == 4) return turn(x[0], 2, angles, interleaved);
  const Tensor by_tokens = move_axis(split_heads(x[0], heads), 1, 2);
  return reshape(turn(by_tokens, 1, angles, interleaved), x[0].shape());
}

Tensor rotary_embedding(Call& x) {
  const int64_t heads = x.node().integer("num_heads");
  const Tensor result =
      rotate_input(x, heads, {x[1], x[2], x.has(3) ? std::optional(x[3]) : std::nullopt});
  Size rotated = x.node().integer("rotary_embedding_dim");
  if (rotated.is(0)) rotated = x[0].rank() == 3 ? floor_div(x[0].extent(2), heads) : x[0].extent(3);
  require(x[1].shape().back() * 2 == rotated,
          "caches of shape {} cannot rotate {} elements of a head", describe(x[1].shape()),
          rotated.sample());
  return result;
}

Tensor microsoft_rotary_embedding(Call& x) {
  require_rank(x[0], "the input", 3, 4);
  require_rank(x[2], 2, "cos_cache");
  require_shape(x[3], x[2].shape(), "sin_cache");
  const int64_t declared = x.node().integer("rotary_embedding_dim");
  const Size pairs = declared > 0 ? declared / 2 : x[2].extent(1);
  require(pairs > 0 && pairs <= x[2].extent(1),
          "caches of shape {} cannot rotate {} elements of a head", describe(x[2].shape()),
          pairs.sample() * 2);

  // A lone position is that of the first token.
  const Size length = x[0].extent(x[0].rank() - 2);
  const Tensor positions =
      x[1].rank() < 2 ? reshape(x[1], {}) + indices_along(x.builder(), length, 1, 2) : x[1];
  const int64_t heads = x.node().integer("num_heads");
  return rotate_input(x, heads > 0 ? heads : floor_div(x[0].shape().back(), pairs * 2).pin(),
                      {slice(x[2], 1, 0, pairs), slice(x[3], 1, 0, pairs), positions});
}

std::string refuse_scale(const Model&, const Node& node) {
  return node.real("scale", 1) == 1
             ? ""
             : "a scale other than 1 is not supported; put it into cos_cache and sin_cache";
}

}  // namespace

Tensor rotate(Tensor x, Tensor cos, Tensor sin, bool interleaved, std::optional<Tensor> positions) {
  return turn(x, 2, {cos, sin, positions}, interleaved);
}

Operators rotary_operators() {
  return {
      {"RotaryEmbedding", rotary_embedding, {"interleaved", "num_heads", "rotary_embedding_dim"}},
      // is_packed_batching only lets the sequence be longer than the caches, which it may always
      // be.
      with_counts(4, 1,
                  {.name = "com.microsoft.RotaryEmbedding",
                   .lower = microsoft_rotary_embedding,
                   .attributes = {"interleaved", "is_packed_batching", "num_heads",
                                  "rotary_embedding_dim", "scale"},
                   .refuse = refuse_scale,
                   .declines = "a scale other than 1"}),
  };
}

}  // namespace strobe::onnx

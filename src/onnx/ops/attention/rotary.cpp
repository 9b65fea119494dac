// Rotary position embeddings.

#include <algorithm>

#include "ir/limits.h"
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

// Which of the temporal, height and width positions each pair takes.
Tensor streams_of_pairs(Call& x, const std::vector<int64_t>& sections) {
  const Tensor pair = indices_along(x.builder(), sections[0] + sections[1] + sections[2], 0, 1);
  const auto count = [&](int section) { return static_cast<double>(sections[section]); };
  if (!x.node().flag("mrope_layout"))
    return cast(!less(pair, count(0)), DType::I64) +
           cast(!less(pair, count(0) + count(1)), DType::I64);
  const Tensor turn = pair - pair / 3 * 3;
  return select(less(pair, select(equal(turn, 1), like(pair, 3 * count(1)), 3 * count(2))), turn,
                0);
}

Tensor multimodal_rotary_embedding(Call& x) {
  const Node& node = x.node();
  require_rank(x[0], "the input", 3, 4);
  require_rank(x[2], 2, "cos_cache");
  require_shape(x[3], x[2].shape(), "sin_cache");
  const Size batch = x[0].extent(0);
  const Size length = x[0].extent(x[0].rank() - 2);
  require_shape(x[1], {3, batch, length}, "position_ids");
  const std::vector<int64_t> sections = node.integers("mrope_section");
  const int64_t pairs = sections[0] + sections[1] + sections[2];
  const int64_t declared = node.integer("rotary_embedding_dim");
  require(pairs > 0 && pairs <= x[2].extent(1) &&
              (declared > 0 ? declared / 2 == pairs : x[2].extent(1) == pairs),
          "mrope_section has {} pairs, which does not fit caches of shape {} and "
          "rotary_embedding_dim {}",
          pairs, describe(x[2].shape()), declared);

  const Shape shape{batch, length, pairs};
  const Tensor stream = streams_of_pairs(x, sections);
  const auto positions = [&](int index) {
    return insert_axis(squeeze(slice(x[1], 0, index, 1), {0}), 2);
  };
  const Tensor row =
      select(equal(stream, 0), positions(0), select(equal(stream, 1), positions(1), positions(2)));
  const auto angles = [&](Tensor table) {
    const Tensor picked = widen(gather(table, {{}, Affine::of_axis(2)}, shape, {0}, {row}));
    return node.real("scale", 1) == 1 ? picked : picked * node.real("scale", 1);
  };
  const int64_t heads = node.integer("num_heads");
  return rotate_input(x, heads > 0 ? heads : floor_div(x[0].shape().back(), pairs * 2).pin(),
                      {angles(x[2]), angles(x[3])});
}

std::string refuse_other_sections(const Model&, const Node& node) {
  const std::vector<int64_t> sections = node.integers("mrope_section");
  const auto is_count = [](int64_t each) { return each >= 0 && each <= ir::kMaxElements; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, is_count))
    return "mrope_section is not three counts; give the pairs that time, height and width each "
           "turn";
  const int64_t layout = node.integer("mrope_layout");
  return layout == 0 || layout == 1 ? ""
                                    : "mrope_layout is unknown; use 0 for sections or 1 for turns";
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
      with_counts(4, 1,
                  {.name = "com.microsoft.MRotaryEmbedding",
                   .lower = multimodal_rotary_embedding,
                   .attributes = {"interleaved", "is_packed_batching", "mrope_layout",
                                  "mrope_section", "num_heads", "rotary_embedding_dim", "scale"},
                   .refuse = refuse_other_sections,
                   .declines = "an unknown mrope_layout"}),
  };
}

}  // namespace strobe::onnx

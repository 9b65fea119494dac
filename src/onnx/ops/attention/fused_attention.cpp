// The com.microsoft attention operators that ORT's optimisers put into transformers.

#include <limits>
#include <utility>

#include "onnx/ops/attention/attention.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

struct Projections {
  Tensor q, k, v;
};

// The positions of an operator's optional inputs.
struct Optionals {
  int mask;
  int bias = kAbsent;
  int past_length = kAbsent;
};

// Which keys a padding mask shows. The mask has a flag for each key or for each query and key, or
// else the end of each sequence and perhaps its start. It is tested at the shape of the scores, so
// that the softmax's kernel does it.
Tensor visible_keys(Tensor mask, const Shape& scores) {
  const Size batch = scores[0];
  const Size queries = scores[2];
  const Size keys = scores[3];
  const auto fits = [&](bool condition) {
    require(condition, "a mask of shape {} does not fit {} sequences of {} queries and {} keys",
            describe(mask.shape()), batch.sample(), queries.sample(), keys.sample());
  };
  if (mask.rank() == 1) {
    const bool has_starts = mask.extent(0) == batch * 2;
    fits(has_starts || mask.extent(0) == batch || mask.extent(0) == batch * 3 + 2);
    const Tensor key = cast(mask.builder().iota(Affine::of_axis(3), scores), mask.type());
    const auto bound = [&](Size first) { return along_axis(slice(mask, 0, first, batch), 0, 4); };
    const Tensor before_end = less(key, bound(0));
    return has_starts ? before_end & less_equal(bound(batch), key) : before_end;
  }
  const auto shown = [&](Tensor flags) { return less(0, broadcast(flags, scores)); };
  if (mask.rank() == 2) {
    // A mask of one column treats all keys alike, which softmax cannot see.
    fits((mask.extent(0) == batch || mask.extent(0) == 1) &&
         (mask.extent(1) == keys || mask.extent(1) == 1));
    if (mask.extent(1) != keys) return shown(like(mask, 1));
    return shown(reshape(mask, {mask.extent(0), 1, 1, keys}));
  }
  if (mask.rank() == 3) {
    fits(mask.shape() == Shape{batch, queries, keys});
    return shown(reshape(mask, {batch, 1, queries, keys}));
  }
  // Megatron's mask is square and made for the longest sequence.
  fits(mask.rank() == 4 && mask.extent(0) == batch && mask.extent(1) == 1 &&
       mask.extent(2) == mask.extent(3) && queries <= keys && keys <= mask.extent(3));
  return shown(slice(slice(mask, 2, keys - queries, queries), 3, 0, keys));
}

// Whether each key is in its query's past, at the shape of the scores.
Tensor is_in_past(ir::Builder& builder, const Shape& scores, Size past) {
  const Size queries = scores[2];
  const Tensor causal =
      less_equal(builder.iota(Affine{0, {0, 0, -1, 1}}, scores), builder.iota({past}));
  if (past + queries >= scores[3]) return causal;
  // With more keys than that, ORT shows the last query all of them.
  return causal | equal(indices_along(builder, queries, 0, 2), builder.iota({queries - 1}));
}

// `past` is how many keys came from the cache. These operators hide nothing: they add a finite
// penalty, so a query whose every key is padding still weighs those keys.
ir::Attending with_penalties(Call& x, const Projections& heads, Size past, Optionals inputs) {
  const float scale = x.node().real("scale", 0);
  ir::Attending result =
      attending(heads.q, heads.k, heads.v, scale != 0 ? std::optional(scale) : std::nullopt);
  const Shape scores = result.scores_shape();
  const Tensor none = x.builder().number(arithmetic_type(heads.q.type()), 0);
  std::optional<Tensor>& penalty = result.bias;
  if (x.has(inputs.mask)) {
    penalty = select(visible_keys(x[inputs.mask], scores), none,
                     x.node().real("mask_filter_value", -10000));
  }
  if (x.node().flag("unidirectional")) {
    penalty = select(is_in_past(x.builder(), scores, past), penalty.value_or(none),
                     std::numeric_limits<float>::lowest());
  }
  if (x.has(inputs.bias)) {
    const Tensor bias = broadcast(widen(x[inputs.bias]), scores);
    penalty = penalty ? *penalty + bias : bias;
  }
  return result;
}

// How much of a cache is filled. One that is shared with the output has room to spare.
Size past_length(Call& x, Tensor cache, int input) {
  if (!x.has(input)) return cache.extent(2);
  const Size length = x.size(input);
  require(length >= 0 && length <= cache.extent(2),
          "past_sequence_length is {} and the cache holds {}", length.sample(),
          cache.extent(2).sample());
  return length;
}

// The cache after a step. A shared one keeps its shape, and what lies beyond the new tokens.
Tensor updated_cache(Tensor cache, Size past, Tensor fresh, bool is_shared) {
  if (!is_shared) return ir::concat({cache, fresh}, 2);
  const Size end = past + fresh.extent(2);
  require(end <= cache.extent(2), "{} tokens do not fit a cache of shape {}", end.sample(),
          describe(cache.shape()));
  return ir::concat({slice(cache, 2, 0, past), fresh, slice(cache, 2, end, cache.extent(2) - end)},
                    2);
}

// Self-attention over Q, K and V side by side, with a cache that stacks keys and values.
Tensor self_attention(Call& x, Tensor projected, int cache_input, Optionals inputs) {
  const Size width = projected.extent(2);
  Shape widths = x.sizes("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, floor_div(width, 3));
  require(widths.size() == 3 && widths[0] > 0 && widths[0] == widths[1] && widths[2] > 0 &&
              widths[0] * 2 + widths[2] == width,
          "weights with {} columns cannot be split into Q, K and V of widths {}", width.sample(),
          describe(widths));
  const auto part = [&](int index) {
    return split_heads(slice(projected, 2, widths[0] * index, widths[index]),
                       x.node().integer("num_heads"));
  };
  Projections heads{part(0), part(1), part(2)};
  std::vector<Tensor> present{heads.k, heads.v};
  Size past = 0;
  if (x.has(cache_input)) {
    const Tensor stacked = x[cache_input];
    require(stacked.rank() == 5 && stacked.extent(0) == 2,
            "past has the shape {} and must be [2, batch, heads, length, head size]",
            describe(stacked.shape()));
    const bool is_shared = x.node().flag("past_present_share_buffer");
    for (int index = 0; index < 2; ++index) {
      const Tensor cache = squeeze(slice(stacked, 0, index, 1), {0});
      past = past_length(x, cache, is_shared ? inputs.past_length : kAbsent);
      present[index] = updated_cache(cache, past, present[index], is_shared);
    }
    heads.k = slice(present[0], 2, 0, past + heads.k.extent(2));
    heads.v = slice(present[1], 2, 0, heads.k.extent(2));
  }
  if (x.has_output(1)) {
    Shape shape = present[0].shape();
    require(shape == present[1].shape(), "a cache needs keys and values of one width");
    shape.insert(shape.begin(), 1);
    x.set(1, ir::concat({reshape(present[0], shape), reshape(present[1], shape)}, 0));
  }
  return merge_heads(with_penalties(x, heads, past, inputs).as_primitive());
}

Tensor with_projection_bias(Call& x, Tensor projected) {
  if (!x.has(2)) return projected;
  require_shape(x[2], {projected.extent(2)}, "bias");
  return projected + cast(x[2], projected.type());
}

Tensor projected_attention(Call& x) {
  require_rank(x[0], 3, "input");
  require_rank(x[1], 2, "weights");
  return self_attention(x, with_projection_bias(x, matmul(x[0], x[1])), 4,
                        {.mask = 3, .bias = 5, .past_length = 6});
}

Tensor quantized_attention(Call& x) {
  require_rank(x[0], 3, "input");
  require_rank(x[1], 2, "weight");
  const Tensor projected = scaled_matmul({x[0], scalar_input(x, 3), zero_point(x, 6, x[0].type())},
                                         {x[1], x[4], zero_point(x, 7, x[1].type())});
  return self_attention(x, narrow(with_projection_bias(x, projected), x.output_type()), 8,
                        {.mask = 5});
}

// Q, K and V from any of the ways to pass them, with their bias.
Projections projections_of(Call& x) {
  const int64_t count = x.node().integer("num_heads");
  Size bias_used = 0;
  // The bias is added while a preceding product can still absorb it.
  const auto from_flat = [&](Tensor flat) {
    require_rank(flat, 3, "a query, key or value");
    if (!x.has(3)) return split_heads(flat, count);
    const Size start = std::exchange(bias_used, bias_used + flat.extent(2));
    require(x[3].rank() == 1 && bias_used <= x[3].extent(0),
            "bias of shape {} does not cover the query, key and value", describe(x[3].shape()));
    return split_heads(flat + slice(x[3], 0, start, flat.extent(2)), count);
  };
  const auto from_packed = [&](Tensor packed, int index, int parts) {
    require(packed.rank() == 5 && packed.extent(2) == count && packed.extent(3) == parts,
            "a packed input has the shape {} and must be [batch, length, {}, {}, head size]",
            describe(packed.shape()), count, parts);
    const Tensor part = move_axis(squeeze(slice(packed, 3, index, 1), {3}), 2, 1);
    return x.has(3) ? from_flat(merge_heads(part)) : part;
  };
  const auto key_or_value = [&](int input) {
    if (!x.has(1)) return from_packed(x[0], input, 3);
    if (!x.has(2)) return from_packed(x[1], input - 1, 2);
    if (x[input].rank() != 4) return from_flat(x[input]);
    // One that comes by heads is an earlier output, and has its bias already.
    require(x[input].extent(1) == count, "input {} has the shape {} and must have {} heads", input,
            describe(x[input].shape()), count);
    return x[input];
  };
  return {x.has(1) ? from_flat(x[0]) : from_packed(x[0], 0, 3), key_or_value(1), key_or_value(2)};
}

// The cached tokens as beam search sees them: `beams` is [batch, beam, token], and names the beam
// that made each.
Tensor follow_beams(Tensor cache, Tensor beams) {
  require(beams.rank() == 3 && beams.extent(0) * beams.extent(1) == cache.extent(0) &&
              beams.extent(2) >= cache.extent(2),
          "cache_indirection of shape {} does not fit cached tokens of shape {}",
          describe(beams.shape()), describe(cache.shape()));
  Shape shape = cache.shape();
  shape[0] = beams.extent(1);
  shape.insert(shape.begin(), beams.extent(0));
  IndexMap source = identity_map(shape);
  source[1] = {};
  const Tensor used = slice(cast(beams, DType::I64), 2, 0, cache.extent(2));
  const Tensor beam = reshape(used, {shape[0], shape[1], 1, shape[3], 1});
  return reshape(gather(reshape(cache, shape), source, shape, {1}, {beam}), cache.shape());
}

Tensor multi_head_attention(Call& x) {
  Projections heads = projections_of(x);
  require(x.has(6) == x.has(7), "past_key and past_value must be given together");
  Size past = 0;
  // Sets an output to the new cache, and returns all the tokens to attend to.
  const auto with_cache = [&](Tensor fresh, int input, int output) {
    if (!x.has(input)) {
      x.set(output, fresh);
      return fresh;
    }
    require_rank(x[input], 4, "the cache");
    past = past_length(x, x[input], 8);
    const Tensor present = updated_cache(x[input], past, fresh, x.has(8));
    x.set(output, present);
    if (!x.has(9)) return slice(present, 2, 0, past + fresh.extent(2));
    return ir::concat({follow_beams(slice(x[input], 2, 0, past), x[9]), fresh}, 2);
  };
  heads.k = with_cache(heads.k, 6, 1);
  heads.v = with_cache(heads.v, 7, 2);
  const ir::Attending masked = with_penalties(x, heads, past, {.mask = 4, .bias = 5});
  if (!x.has_output(3)) return merge_heads(masked.as_primitive());
  const Tensor scores = masked.scores().masked;
  x.set(3, scores);
  return merge_heads(masked.mix(masked.weights(scores)));
}

std::string refuse_unknown_form(const Model&, const Node& node) {
  if (node.flag("do_rotary"))
    return "do_rotary is not supported; use RotaryEmbedding with MultiHeadAttention";
  const bool lacks_length = node.op == "QAttention" || node.input(6) == kAbsent;
  return node.flag("past_present_share_buffer") && lacks_length
             ? "past_present_share_buffer needs the input past_sequence_length; give that, or "
               "export a cache that grows"
             : "";
}

}  // namespace

Operators fused_attention_operators() {
  return {
      with_counts(7, 2,
                  {.name = "com.microsoft.Attention",
                   .lower = projected_attention,
                   .attributes = {"do_rotary", "mask_filter_value", "num_heads",
                                  "past_present_share_buffer", "qkv_hidden_sizes",
                                  "rotary_embedding_dim", "scale", "unidirectional"},
                   .reads = {6},
                   .refuse = refuse_unknown_form,
                   .declines = "do_rotary, and a shared cache without its length"}),
      with_counts(9, 2,
                  {.name = "com.microsoft.QAttention",
                   .lower = quantized_attention,
                   .attributes = {"do_rotary", "mask_filter_value", "num_heads",
                                  "past_present_share_buffer", "scale", "unidirectional"},
                   .refuse = refuse_unknown_form,
                   .declines = "do_rotary, and a shared cache without its length"}),
      with_counts(10, 4,
                  {.name = "com.microsoft.MultiHeadAttention",
                   .lower = multi_head_attention,
                   .attributes = {"mask_filter_value", "num_heads", "scale", "unidirectional"},
                   .reads = {8}}),
  };
}

}  // namespace strobe::onnx

// com.microsoft.GroupQueryAttention. One token is a routine; more are products, as in Attention.

#include <array>
#include <cmath>

#include "ir/routines.h"
#include "onnx/ops/attention/attention.h"

namespace strobe::onnx {
namespace {

enum GroupQueryInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,  // seqlens_k
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kGroupQueryInputs,
};

// A GPU's block holds a head for each group of its threads in shared memory.
constexpr int64_t kLargestDecodedHead = 512;

// Each is [batch, heads, length, head size].
struct QueryKeyValue {
  Tensor q, k, v;
};

QueryKeyValue query_key_value(Call& x) {
  const int64_t heads = x.node().integer("num_heads");
  const int64_t shared = x.node().integer("kv_num_heads");
  require(x.has(kKey) == x.has(kValue) && x.has(kPastKey) == x.has(kPastValue),
          "keys and values must be given together");
  if (!x.has(kKey)) {
    const Tensor all = split_heads(x[kQuery], heads + 2 * shared);
    return {slice(all, 1, 0, heads), slice(all, 1, heads, shared),
            slice(all, 1, heads + shared, shared)};
  }
  const Tensor q = split_heads(x[kQuery], heads);
  const Shape shape{q.extent(0), q.extent(2), q.extent(3) * shared};
  require_shape(x[kKey], shape, "key");
  require_shape(x[kValue], shape, "value");
  return {q, split_heads(x[kKey], shared), split_heads(x[kValue], shared)};
}

// Queries and keys go through one kernel. `starts` is a vector over the batch.
void rotate_heads(Call& x, QueryKeyValue& heads, Tensor starts, bool is_first) {
  const Size length = heads.q.extent(2);
  const Tensor steps = indices_along(x.builder(), length, 1, 2);
  Tensor positions = along_axis(cast(starts, DType::I64), 0, 2) + steps;
  if (x.has(kPositions) && is_first) {
    require_rank(x[kPositions], 2, "position_ids");
    require(!x[kPositions].is_empty(), "position_ids is empty");
    positions = slice(slice(x[kPositions], 0, 0, 1), 1, 0, 1) + steps;
  } else if (x.has(kPositions)) {
    require_shape(x[kPositions], positions.shape(), "position_ids");
    positions = x[kPositions];
  }
  const Tensor joined = ir::concat({heads.q, heads.k}, 1);
  const Tensor both =
      rotate(joined, x[kCos], x[kSin], x.node().flag("rotary_interleaved"), positions);
  heads.k = slice(both, 1, heads.q.extent(1), heads.k.extent(1));
  heads.q = slice(both, 1, 0, heads.q.extent(1));
}

// ORT's CPU kernel takes any value but 1 as false, and its default is -1.
bool smooths(const Call& x) { return x.has(kSinks) || x.node().integer("smooth_softmax") == 1; }

Tensor softmax_with_sinks(Call& x, Tensor scores) {
  if (!smooths(x)) return attention_weights(scores);
  Tensor sinks = like(scores, 0);
  if (x.has(kSinks)) {
    require_shape(x[kSinks], {scores.extent(1)}, "head_sink");
    sinks = along_axis(widen(x[kSinks]), 1, 4);
  }
  const Tensor peak = maximum(reduce(ScalarOp::Max, scores, {3}), sinks);
  const Tensor weights = exp(scores - peak);
  const Tensor total = sum(weights, {3});
  return weights / (total + exp(sinks - peak));
}

// `heads` has the caches up to the total length. `starts` and `lasts` are i64 over the batch.
Tensor attend_by_matmuls(Call& x, QueryKeyValue heads, float scale, Tensor starts, Tensor lasts,
                         bool is_first) {
  Tensor scores = attention_scores(heads.q, heads.k, scale);
  if (const float cap = x.node().real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  if (x.has(kBias)) {
    require_rank(x[kBias], 4, "attention_bias");
    scores = scores + broadcast(widen(x[kBias]), scores.shape());
  }
  starts = along_axis(starts, 0, 4);
  scores = hide(scores, is_causal(scores, starts));
  if (const int64_t window = x.node().integer("local_window_size", -1); window > 0) {
    scores = hide(scores, !is_causal(scores, starts - static_cast<double>(window)));
  }
  if (!is_first) {
    // What a shared cache holds past a sequence's end may be NaN, which a weight of zero keeps.
    const Tensor places = indices_along(x.builder(), heads.v.extent(2), 2, 4);
    heads.v = select(less_equal(places, along_axis(lasts, 0, 4)), heads.v, 0);
  }
  return attend(softmax_with_sinks(x, scores), heads.v);
}

Tensor group_query_attention(Call& x) {
  ir::Builder& builder = x.builder();
  const Node& node = x.node();
  QueryKeyValue heads = query_key_value(x);
  const DType type = heads.q.type();
  const Size batch = heads.q.extent(0);
  const Size length = heads.q.extent(2);
  const int64_t size = heads.q.extent(3).pin();
  const Size total = x.size(kTotalLength);
  require(length > 0 && total >= length && size > 0,
          "query has the shape {}, but total_sequence_length is {}", describe(x[kQuery].shape()),
          total.sample());
  require(element_count(x[kLastPositions].shape()) == batch,
          "seqlens_k has the shape {} and must have an element for each of {} sequences",
          describe(x[kLastPositions].shape()), batch.sample());

  Shape cache{batch, heads.k.extent(1), 0, size};
  std::vector<Tensor> past(2, builder.number(type, 0, cache));
  if (x.has(kPastKey)) {
    require_rank(x[kPastKey], 4, "past_key");
    cache[2] = x[kPastKey].extent(2);
    require_shape(x[kPastKey], cache, "past_key");
    require_shape(x[kPastValue], cache, "past_value");
    past = {x[kPastKey], x[kPastValue]};
  }
  cache[2] = larger(cache[2], total);
  cache = ir::specialise(cache);

  // Prompts that start a batch are padded on the right, and all begin at 0.
  const bool is_one_token = length.is(1);
  const bool is_first = !is_one_token && length == total;
  const bool decodes = is_one_token && !x.has(kBias) && !smooths(x) && size <= kLargestDecodedHead;
  Tensor lasts = reshape(x[kLastPositions], {batch});
  Tensor starts = lasts;
  if (!decodes) {
    lasts = check_range(lasts, is_first ? 0 : length - 1, total - 1, "seqlens_k");
    starts = is_first ? builder.number(DType::I64, 0, {batch}) : lasts - builder.iota({length - 1});
  }
  if (node.flag("do_rotary")) rotate_heads(x, heads, starts, is_first);
  float scale = node.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(size));

  if (decodes) {
    const Tensor q = squeeze(heads.q, {2});
    const Tensor result = builder.add(
        ir::DecodeAttention{cache[2], scale, node.real("softcap", 0),
                            std::max<int64_t>(node.integer("local_window_size", -1), 0)},
        {q, squeeze(heads.k, {2}), squeeze(heads.v, {2}), past[0], past[1], starts}, type,
        q.shape());
    const std::array present{part_of(result, 1, cache), part_of(result, 2, cache)};
    x.set(1, present[0]);
    x.set(2, present[1]);
    return reshape(result, {batch, 1, q.extent(1) * size});
  }
  const Tensor narrow_starts = cast(starts, DType::I32);
  int index = 0;
  for (Tensor* rows : {&heads.k, &heads.v}) {
    const Tensor present =
        builder.add(ir::Append{}, {past[index], *rows, narrow_starts}, type, cache);
    x.set(++index, present);
    if (!is_first) *rows = slice(present, 2, 0, total);
  }
  return merge_heads(attend_by_matmuls(x, heads, scale, starts, lasts, is_first));
}

std::string refuse_other_forms(const Model& model, const Node& node) {
  const int64_t shared = node.integer("kv_num_heads");
  if (shared < 1 || node.integer("num_heads") < 1 || node.integer("num_heads") % shared != 0) {
    return "num_heads must be a positive multiple of kv_num_heads";
  }
  if (node.integer("qk_output") != 0) return "qk_output is not supported";
  if (!node.flag("causal", true)) return "causal=0 is not supported";
  if (node.flag("sliding_window_cache")) return "sliding_window_cache is not supported";
  if (node.integer("local_window_size", -1) == 0) return "a local window must not be empty";
  const int cache = node.input(kPastKey) != kAbsent ? node.input(kPastKey) : node.input(kQuery);
  if (model.values[cache].type != model.values[node.input(kQuery)].type ||
      node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE" ||
      node.integer("kv_cache_bit_width") != 0) {
    return "a quantised cache is not supported";
  }
  return "";
}

}  // namespace

Operators group_query_attention_operators() {
  return {
      {.name = "com.microsoft.GroupQueryAttention",
       .lower = group_query_attention,
       // The epsilons concern only the norms' weights, which are inputs past the count.
       .attributes = {"causal", "do_rotary", "k_norm_epsilon", "k_quant_type", "kv_cache_bit_width",
                      "kv_num_heads", "local_window_size", "num_heads", "q_norm_epsilon",
                      "qk_norm_epsilon", "qk_output", "rotary_interleaved", "scale",
                      "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"},
       .reads = {kTotalLength},
       .refuse = refuse_other_forms,
       .declines = "a quantised or sliding cache; causal=0; qk_output",
       .inputs = kGroupQueryInputs,
       .outputs = 3},
  };
}

}  // namespace strobe::onnx

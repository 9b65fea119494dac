// com.microsoft.GroupQueryAttention.

#include <cmath>

#include "ir/limits.h"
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
  // The length of one token's past is read on the device, so nothing changes while a cache fills.
  const bool decodes = is_one_token && !x.has(kBias) && !smooths(x);
  Tensor starts = reshape(x[kLastPositions], {batch});
  if (!decodes) {
    const Tensor lasts = check_range(starts, is_first ? 0 : length - 1, total - 1, "seqlens_k");
    starts = is_first ? builder.number(DType::I64, 0, {batch}) : lasts - builder.iota({length - 1});
  }
  if (node.flag("do_rotary")) rotate_heads(x, heads, starts, is_first);
  float scale = node.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(size));

  starts = cast(starts, DType::I32);
  int index = 0;
  for (Tensor* rows : {&heads.k, &heads.v}) {
    const Tensor present = builder.add(ir::Append{}, {past[index], *rows, starts}, type, cache);
    x.set(++index, present);
    if (!is_first) *rows = decodes ? present : slice(present, 2, 0, total);
  }

  ir::Attending all = attending(heads.q, heads.k, heads.v, scale);
  all.how.softcap = std::max(node.real("softcap", 0), 0.0F);
  all.how.highest = 0;
  if (const int64_t window = node.integer("local_window_size", -1); window > 0)
    all.how.lowest = 1 - std::min(window, ir::kMaxElements);
  all.how.has_cache = !is_first;
  if (!is_first) all.starts = along_axis(starts, 0, 4);
  if (x.has(kBias)) {
    require_rank(x[kBias], 4, "attention_bias");
    all.bias = widen(x[kBias]);
  }
  return merge_heads(smooths(x) ? all.mix(softmax_with_sinks(x, all.scores().masked))
                                : all.as_primitive());
}

std::string refuse_other_forms(const Model& model, const Node& node) {
  const int64_t shared = node.integer("kv_num_heads");
  if (shared < 1 || node.integer("num_heads") < 1 || node.integer("num_heads") % shared != 0) {
    return "num_heads is not a positive multiple of kv_num_heads; correct them";
  }
  if (node.integer("qk_output") != 0)
    return "qk_output is not supported; use ai.onnx's Attention to get scores";
  if (!node.flag("causal", true)) return "causal=0 is not supported; use ai.onnx's Attention";
  if (node.flag("sliding_window_cache"))
    return "sliding_window_cache is not supported; export a cache of the full length";
  if (node.integer("local_window_size", -1) == 0)
    return "local_window_size is 0; use -1 for no window";
  const int cache = node.input(kPastKey) != kAbsent ? node.input(kPastKey) : node.input(kQuery);
  if (model.values[cache].type != model.values[node.input(kQuery)].type ||
      node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE" ||
      node.integer("kv_cache_bit_width") != 0) {
    return "a quantised cache is not supported; export it in the type of the queries";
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

// Linear attention, and the operators that make its gates.

#include <cmath>

#include "ir/limits.h"
#include "onnx/ops/attention/attention.h"

namespace strobe::onnx {
namespace {

// Each is [batch, tokens, heads, size]. The decays are logarithms.
struct Tokens {
  Tensor q, k, v;
  std::optional<Tensor> decays, rates;
};

struct Answers {
  Tensor outputs, state;
};

bool decays(const Node& node) {
  return node.text("update_rule", "gated_delta").starts_with("gated");
}
bool corrects(const Node& node) {
  return node.text("update_rule", "gated_delta").ends_with("delta");
}

Tensor logistic(Tensor x) { return apply_operator("Sigmoid", {widen(x)}); }

// The state is [batch, heads, key size, value size].
Answers attend_linearly(const Node& node, const Tokens& t, std::optional<Tensor> past) {
  ir::Builder& builder = t.q.builder();
  const Size batch = t.v.extent(0);
  const Size length = t.v.extent(1);
  const int64_t heads = t.v.extent(2).pin();
  const int64_t asking = t.q.extent(2).pin();
  const int64_t keyed = t.k.extent(2).pin();
  const int64_t size = t.q.extent(3).pin();
  require(size > 0 && size <= ir::kMaxStateRows, "the key size is {} and must be from 1 to {}",
          size, ir::kMaxStateRows);
  require(std::min({heads, asking, keyed}) > 0 && heads % keyed == 0 &&
              (heads % asking == 0 || asking % heads == 0),
          "{} query heads and {} key heads do not fit {} value heads", asking, keyed, heads);
  require_shape(t.q, {batch, length, asking, size}, "query");
  require_shape(t.k, {batch, length, keyed, size}, "key");
  const Shape shape{batch, heads, size, t.v.extent(3)};
  const Tensor state = past.value_or(builder.number(DType::F32, 0, shape));
  require_shape(state, shape, "the state");
  const Shape outputs{batch, length, std::max(heads, asking), shape[3]};
  if (t.v.is_empty()) return {builder.number(DType::F32, 0, outputs), state};

  const Size decay_size = t.decays ? t.decays->extent(3).pin() : 1;
  require(decay_size.is(1) || decay_size.is(size),
          "decay must have 1 or {} elements for each head, and has {}", size, decay_size);
  const auto each = [&](Tensor x, Size count) {
    return broadcast(x, {batch, length, heads, count});
  };
  const Tensor one = builder.number(DType::F32, 1);
  const float scale = node.real("scale", 0);
  const Tensor present = builder.add(ir::LinearAttention{},
                                     {state, widen(t.q), widen(t.k), widen(t.v),
                                      each(t.decays ? exp(widen(*t.decays)) : one, decay_size),
                                      t.rates ? each(widen(*t.rates), 1) : each(one, 0)},
                                     state.type(), shape);
  const Tensor answers = builder.add(ir::Part{1}, {present}, DType::F32, outputs);
  return {scale == 1 ? answers
                     : answers * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(size))),
          present};
}

Tensor linear_attention(Call& x) {
  const Node& node = x.node();
  const auto by_heads = [&](int input, int64_t heads) {
    return move_axis(split_heads(x[input], heads), 1, 2);
  };
  const int64_t valued = node.integer("v_num_heads");
  const int64_t heads = valued != 0 ? valued : node.integer("kv_num_heads");
  const Tensor q = by_heads(0, node.integer("q_num_heads"));
  require_rank(x[1], 3, "key");
  require(q.extent(3) > 0, "query has the shape {}, with no elements in a head",
          describe(x[0].shape()));
  Tokens tokens{q, by_heads(1, floor_div(x[1].extent(2), q.extent(3)).pin()), by_heads(2, heads)};
  if (decays(node)) tokens.decays = by_heads(4, heads);
  if (corrects(node)) {
    require_rank(x[5], 3, "beta");
    tokens.rates = insert_axis(x[5], 3);
  }
  const auto [outputs, state] =
      attend_linearly(node, tokens, x.has(3) ? std::optional(x[3]) : std::nullopt);
  x.set(1, state);
  return reshape(outputs, {q.extent(0), q.extent(1), outputs.extent(2) * outputs.extent(3)});
}

enum DeltaNetInput : uint8_t {
  kOffsets = 3,
  kDecay,
  kBeta,
  kInitialState,
  kLogA,
  kDecayBias,
  kDeltaNetInputs
};

Tensor activated_decays(Call& x, Tensor raw) {
  const std::string kind = x.node().text("gate_activation", "none");
  if (kind == "none") return raw;
  const Size heads = raw.extent(2);
  require_shape(x[kLogA], {heads}, "a_log");
  const Tensor a = exp(insert_axis(x[kLogA], 1));
  const Tensor moved =
      widen(raw) +
      reshape(x[kDecayBias], {heads, floor_div(element_count(x[kDecayBias].shape()), heads)});
  if (kind == "softplus" || kind == "qwen") return -a * apply_operator("Softplus", {moved});
  return x.node().real("gate_lower_bound", -5) * logistic(a * moved);
}

// Its state is transposed, and its batch and tokens may be one axis.
Tensor gated_delta_net(Call& x) {
  const Node& node = x.node();
  require_rank(x[0], "query", 3, 4);
  const bool is_flat = x[0].rank() == 3;
  std::optional<Tensor> past;
  if (x.has(kInitialState) || is_flat) {
    require_rank(x[kInitialState], 4, "initial_state");
    past = transpose(x[kInitialState], {0, 1, 3, 2});
  }
  const auto by_tokens = [&](int input) {
    Shape shape = x[input].shape();
    if (is_flat && past && !shape.empty()) {
      require(past->extent(0) > 0, "initial_state has no sequences");
      shape[0] = floor_div(shape[0], past->extent(0));
      shape.insert(shape.begin(), past->extent(0));
    }
    if (shape.size() == 3 && input >= kDecay) shape.emplace_back(1);
    require(shape.size() == 4, "input {} has the shape {}, which does not fit the query's {}",
            input, describe(x[input].shape()), describe(x[0].shape()));
    return reshape(x[input], shape);
  };
  Tokens tokens{by_tokens(0), by_tokens(1), by_tokens(2)};
  if (node.flag("qk_l2_norm")) {
    for (Tensor* each : {&tokens.q, &tokens.k}) {
      const Tensor wide = widen(*each);
      *each = wide * (1 / sqrt(sum(wide * wide, {3}) + 1e-12));
    }
  }
  if (decays(node)) tokens.decays = activated_decays(x, by_tokens(kDecay));
  if (corrects(node)) {
    const bool is_raw = node.text("beta_activation", "none") == "sigmoid";
    tokens.rates = is_raw ? logistic(by_tokens(kBeta)) : by_tokens(kBeta);
  }
  const auto [outputs, state] = attend_linearly(node, tokens, past);
  x.set(1, transpose(state, {0, 1, 3, 2}));
  return is_flat ? reshape(outputs, {x[0].extent(0), outputs.extent(2), outputs.extent(3)})
                 : outputs;
}

Tensor linear_attention_gate(Call& x) {
  require_rank(x[0], "a", 1, ir::kMaxAxes);
  require_shape(x[1], {x[0].shape().back()}, "dt_bias");
  require_shape(x[2], x[1].shape(), "decay_scale");
  if (x.has_output(1)) {
    require_shape(x[3], x[0].shape(), "b");
    x.set(1, logistic(x[3]));
  }
  return x[2] * apply_operator("Softplus", {widen(x[0]) + x[1]});
}

std::string refuse_other_rules(const Model&, const Node& node) {
  if (node.integer("state_window") != 0)
    return "state_window is not supported; build the model without it";
  return unless_one_of(node, "update_rule", {"gated_delta", "gated", "delta", "linear"});
}

std::string refuse_packed_requests(const Model& model, const Node& node) {
  if (node.input(kOffsets) != kAbsent || node.input(1) == kAbsent ||
      node.integer("state_update_capacity") != 0) {
    return "packed requests and state updates are not supported; build the model without "
           "use_paged_attention and state_update_capacity";
  }
  for (const std::string& reason :
       {unless_one_of(node, "gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"}),
        unless_one_of(node, "beta_activation", {"none", "sigmoid"})}) {
    if (!reason.empty()) return reason;
  }
  return refuse_other_rules(model, node);
}

}  // namespace

Operators linear_attention_operators() {
  return {
      {.name = "LinearAttention",
       .lower = linear_attention,
       .attributes = {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule",
                      "v_num_heads"},
       .refuse = refuse_other_rules,
       .declines = "an output of every token's state",
       .outputs = 2},
      {.name = "com.microsoft.LinearAttention",
       .lower = linear_attention,
       .attributes = {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "state_window",
                      "update_rule"},
       .refuse = refuse_other_rules,
       .declines = "a state_window",
       .inputs = 6,
       .outputs = 2},
      {.name = "com.microsoft.GatedDeltaNet",
       .lower = gated_delta_net,
       .attributes = {"beta_activation", "chunk_size", "gate_activation", "gate_lower_bound",
                      "qk_l2_norm", "scale", "state_update_capacity", "update_rule"},
       .refuse = refuse_packed_requests,
       .declines = "cu_seqlens; packed QKV; state updates",
       .inputs = kDeltaNetInputs,
       .outputs = 2},
      with_counts(4, 2, {"com.microsoft.LinearAttentionGate", linear_attention_gate}),
  };
}

}  // namespace strobe::onnx

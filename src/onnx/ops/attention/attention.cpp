// Scaled dot-product attention, and the ai.onnx operator for it.

#include "onnx/ops/attention/attention.h"

#include <cmath>
#include <limits>

#include "ir/limits.h"

namespace strobe::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// A product for each head of `a`, where a head of `b` may serve several.
Tensor matmul_by_heads(Tensor a, Tensor b) {
  const Size heads = a.extent(1);
  const Size groups = b.extent(1);
  if (heads == groups) return matmul(a, b);
  require(groups > 0 && floor_div(heads, groups) * groups == heads,
          "{} query heads cannot share {} key and value heads", heads.sample(), groups.sample());
  const Tensor product =
      matmul(reshape(a, {a.extent(0), groups, floor_div(heads, groups), a.extent(2), a.extent(3)}),
             reshape(b, {b.extent(0), groups, 1, b.extent(2), b.extent(3)}));
  return reshape(product, {a.extent(0), heads, a.extent(2), b.extent(3)});
}

// A mask that is shorter than the keys hides the rest.
Tensor apply_mask(Tensor scores, Tensor mask) {
  const bool is_boolean = mask.type() == DType::Bool;
  if (!is_boolean) mask = cast(mask, scores.type());
  if (mask.rank() > 0 && mask.shape().back() < scores.extent(3)) {
    Shape shape = mask.shape();
    shape.back() = scores.extent(3);
    mask = pad(mask, Shape(shape.size()), shape, like(mask, is_boolean ? 0 : kHidden));
  }
  if (is_boolean) return hide(scores, mask);
  // The mask alone decides what is hidden, even where a score is NaN or infinite.
  mask = broadcast(mask, scores.shape());
  return select(equal(mask, kHidden), kHidden, scores + mask);
}

// Hides the keys that lie too far before or after their query. `first` is as for `is_causal`.
Tensor apply_window(const Node& node, Tensor scores, Tensor first) {
  const auto reach = [&](const char* side) {
    return std::min(node.integer(side, -1), ir::kMaxElements);
  };
  ir::Builder& builder = scores.builder();
  if (const int64_t left = reach("left_window_size"); left >= 0) {
    scores = hide(scores, !is_causal(scores, first - builder.iota({left + 1})));
  }
  if (node.flag("is_causal")) return hide(scores, is_causal(scores, first));
  const int64_t right = reach("right_window_size");
  return right >= 0 ? hide(scores, is_causal(scores, first + builder.iota({right}))) : scores;
}

Tensor attention(Call& x) {
  const Node& node = x.node();
  const bool is_flat = x[0].rank() == 3;
  const auto by_heads = [&](int input, const char* name, const char* heads) {
    require_rank(x[input], is_flat ? 3 : 4, name);
    return is_flat ? split_heads(x[input], node.integer(heads)) : x[input];
  };
  const Tensor q = by_heads(0, "Q", "q_num_heads");
  Tensor k = by_heads(1, "K", "kv_num_heads");
  Tensor v = by_heads(2, "V", "kv_num_heads");
  require(x.has(4) == x.has(5), "past_key and past_value must be given together");
  if (x.has(4)) {
    require_rank(x[4], 4, "past_key");
    require_rank(x[5], 4, "past_value");
    k = ir::concat({x[4], k}, 2);
    v = ir::concat({x[5], v}, 2);
  }
  x.set(1, k);
  x.set(2, v);

  const Tensor scaled = attention_scores(
      q, k,
      node.attributes.contains("scale") ? std::optional(node.real("scale", 1)) : std::nullopt);
  const float cap = node.real("softcap", 0);
  const Tensor capped = cap > 0 ? tanh(scaled / cap) * cap : scaled;
  Tensor masked = x.has(3) ? apply_mask(capped, x[3]) : capped;
  Tensor first = x.builder().iota({x.has(4) ? x[4].extent(2) : 0});
  if (x.has(6)) {
    require_shape(x[6], {q.extent(0)}, "nonpad_kv_seqlen");
    const Tensor lengths = along_axis(x[6], 0, 4);
    masked = hide(masked, less(indices_along(x.builder(), k.extent(2), 3, 4), lengths));
    // The queries are the last tokens of such a cache, by ONNX's correction to opset 24.
    if (!x.has(4)) first = lengths - x.builder().iota({q.extent(2)});
  }
  masked = apply_window(node, masked, first);
  // Softmax is never computed in less than float, so only double asks for more.
  const bool in_double = dtype_from_onnx(node.integer("softmax_precision")) == DType::F64;
  const Tensor weights = attention_weights(in_double ? cast(masked, DType::F64) : masked);
  x.set(3, std::vector{scaled, capped, masked, weights}.at(node.integer("qk_matmul_output_mode")));
  const Tensor result = attend(weights, v);
  return is_flat ? merge_heads(result) : result;
}

std::string refuse_unknown_modes(const Model&, const Node& node) {
  for (const char* side : {"left_window_size", "right_window_size"}) {
    if (node.integer(side) < -1) return fmt::format("{} must be -1 or more", side);
  }
  const int64_t mode = node.integer("qk_matmul_output_mode");
  return mode >= 0 && mode <= 3 ? "" : fmt::format("qk_matmul_output_mode {} is unknown", mode);
}

}  // namespace

Tensor split_heads(Tensor x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && floor_div(x.extent(2), heads) * heads == x.extent(2),
          "the shape {} cannot be split into {} heads", describe(x.shape()), heads);
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, floor_div(x.extent(2), heads)}),
                   {0, 2, 1, 3});
}

Tensor merge_heads(Tensor x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Tensor attention_scores(Tensor q, Tensor k, std::optional<double> scale) {
  require(q.extent(0) == k.extent(0) && q.extent(3) == k.extent(3),
          "queries {} and keys {} differ in batch or head size", describe(q.shape()),
          describe(k.shape()));
  const double factor = scale ? *scale : 1 / std::sqrt(static_cast<double>(q.extent(3).pin()));
  const Tensor keys = transpose(k, {0, 1, 3, 2});
  // Unscaled scores can overflow float16.
  if (q.type() == DType::F16) {
    return widen(matmul_by_heads(narrow(widen(q) * factor, q.type()), keys));
  }
  return widen(matmul_by_heads(q, keys)) * factor;
}

Tensor is_causal(Tensor scores, Tensor first) {
  ir::Builder& builder = scores.builder();
  const Tensor ahead = builder.iota(Affine::of_axis(1) + Affine::of_axis(0, -1),
                                    {scores.extent(2), scores.extent(3)});
  return less_equal(ahead, first);
}

Tensor hide(Tensor scores, Tensor visible) {
  return select(broadcast(visible, scores.shape()), scores, kHidden);
}

Tensor attention_weights(Tensor scores) {
  const double floor = scores.type() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                   : std::numeric_limits<float>::lowest();
  const Tensor powers = exp(scores - maximum(reduce(ScalarOp::Max, scores, {3}), floor));
  // Any other row's peak adds 1 to its total.
  return powers * (1 / maximum(sum(powers, {3}), 1));
}

Tensor attend(Tensor weights, Tensor v) {
  require(weights.extent(0) == v.extent(0) && weights.extent(3) == v.extent(2),
          "values {} do not fit {} sequences of {} keys", describe(v.shape()),
          weights.extent(0).sample(), weights.extent(3).sample());
  return matmul_by_heads(narrow(weights, v.type()), v);
}

Operators attention_operators() {
  return {
      {.name = "Attention",
       .lower = attention,
       .attributes = {"is_causal", "kv_num_heads", "left_window_size", "q_num_heads",
                      "qk_matmul_output_mode", "right_window_size", "scale", "softcap",
                      "softmax_precision"},
       .refuse = refuse_unknown_modes,
       .declines = "an unknown qk_matmul_output_mode"},
  };
}

}  // namespace strobe::onnx

// Scaled dot-product attention, and the ai.onnx operator for it.

#include "onnx/ops/attention/attention.h"

#include <cmath>

#include "ir/limits.h"

namespace strobe::onnx {
namespace {

// A mask that is shorter than the keys hides the rest.
Tensor bias_of(Tensor mask, const Shape& scores, DType type) {
  const bool is_boolean = mask.type() == DType::Bool;
  if (!is_boolean) mask = cast(mask, type);
  if (mask.rank() > 0 && mask.shape().back() < scores[3]) {
    Shape shape = mask.shape();
    shape.back() = scores[3];
    mask = pad(mask, Shape(shape.size()), shape, like(mask, is_boolean ? 0 : ir::kNoScore));
  }
  mask = broadcast(mask, scores);
  return is_boolean ? select(mask, mask.builder().number(type, 0), ir::kNoScore) : mask;
}

void add_masks(Call& x, ir::Attending& heads) {
  const Shape scores = heads.scores_shape();
  const DType type = arithmetic_type(heads.q.type());
  const Size past = x.has(4) ? x[4].extent(2) : 0;
  const auto reach = [&](const char* side) {
    return std::min(x.node().integer(side, -1), ir::kMaxElements);
  };
  const bool is_causal = x.node().flag("is_causal");
  if (const int64_t left = reach("left_window_size"); left >= 0) heads.how.lowest = past - left;
  if (const int64_t right = is_causal ? 0 : reach("right_window_size"); right >= 0)
    heads.how.highest = past + right;
  // The mask alone decides what is hidden, even where a score is NaN or infinite.
  heads.how.hidden = ir::kNoScore;
  if (x.has(3)) heads.bias = bias_of(x[3], scores, type);
  if (!x.has(6)) return;

  require_shape(x[6], {scores[0]}, "nonpad_kv_seqlen");
  const Tensor lengths = along_axis(x[6], 0, 4);
  // The queries are the last tokens of such a cache, by ONNX's correction to opset 24. So none of
  // its keys is later than a lone query.
  if (!x.has(4) && scores[2].is(1) && !heads.how.lowest) heads.how.highest.reset();
  if (!x.has(4) && (heads.how.lowest || heads.how.highest)) {
    const Tensor first = lengths - x.builder().iota({scores[2]});
    heads.starts = cast(clamp(first, -0x1p30, 0x1p30), DType::I32);
    if (is_causal) return;
  }
  const Tensor is_real = less(x.builder().iota(Affine::of_axis(3), scores), lengths);
  heads.bias = select(is_real, heads.bias.value_or(x.builder().number(type, 0)), ir::kNoScore);
}

// One of each run of equal heads, if `x` was made by Expand and Reshape. That is how exporters
// spell shared heads, and it would copy the whole cache several times for each token.
Tensor without_repeated_heads(Tensor x) {
  const auto repeats = [](Tensor tensor, int axis) {
    const ir::View* view = tensor.value().plain_view();
    return view != nullptr && !uses(view->map, axis) && !tensor.is_empty();
  };
  if (repeats(x, 1)) return slice(x, 1, 0, 1);
  const auto* merge = x.value().as<ir::Merge>();
  if (merge == nullptr || merge->counts != std::vector{1, 2, 1, 1}) return x;
  return repeats(x.operand(0), 2) ? squeeze(slice(x.operand(0), 2, 0, 1), {2}) : x;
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
  const Tensor fewer_keys = without_repeated_heads(k);
  const Tensor fewer_values = without_repeated_heads(v);
  if (k.extent(1) == q.extent(1) && v.extent(1) == q.extent(1) &&
      fewer_keys.extent(1) == fewer_values.extent(1)) {
    k = fewer_keys;
    v = fewer_values;
  }

  ir::Attending heads = attending(
      q, k, v,
      node.attributes.contains("scale") ? std::optional(node.real("scale", 1)) : std::nullopt);
  heads.how.softcap = std::max(node.real("softcap", 0), 0.0F);
  add_masks(x, heads);
  const auto by_tokens = [&](Tensor result) { return is_flat ? merge_heads(result) : result; };
  // Softmax is never computed in less than float, so only double asks for more.
  const bool in_double = dtype_from_onnx(node.integer("softmax_precision")) == DType::F64;
  if (!in_double && !x.has_output(3)) return by_tokens(heads.as_primitive());
  const auto [scaled, capped, masked] = heads.scores();
  const Tensor weights = heads.weights(in_double ? cast(masked, DType::F64) : masked);
  x.set(3, std::vector{scaled, capped, masked, weights}.at(node.integer("qk_matmul_output_mode")));
  return by_tokens(heads.mix(weights));
}

std::string refuse_unknown_modes(const Model&, const Node& node) {
  for (const char* side : {"left_window_size", "right_window_size"}) {
    if (node.integer(side) < -1) return fmt::format("{} is below -1; use -1 for no window", side);
  }
  const int64_t mode = node.integer("qk_matmul_output_mode");
  return mode >= 0 && mode <= 3
             ? ""
             : fmt::format("qk_matmul_output_mode {} is unknown; use 0 to 3", mode);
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

ir::Attending attending(Tensor q, Tensor k, Tensor v, std::optional<double> scale) {
  require(q.extent(0) == k.extent(0) && q.extent(3) == k.extent(3),
          "queries {} and keys {} differ in batch or head size", describe(q.shape()),
          describe(k.shape()));
  require(k.extent(0) == v.extent(0) && k.extent(1) == v.extent(1) && k.extent(2) == v.extent(2),
          "values {} do not fit keys {}", describe(v.shape()), describe(k.shape()));
  const Size groups = k.extent(1);
  require(q.extent(1) == groups ||
              (groups > 0 && floor_div(q.extent(1), groups) * groups == q.extent(1)),
          "{} query heads cannot share {} key and value heads", q.extent(1).sample(),
          groups.sample());
  return {q,
          transpose(k, {0, 1, 3, 2}),
          v,
          {.scale = scale ? *scale : 1 / std::sqrt(static_cast<double>(q.extent(3).pin())),
           .nan_rows = ir::Attention::NanRows::ZeroedIfEmpty}};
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

// com.microsoft.MoE and QMoE: a mixture of experts.

#include <bit>

#include "base/rounding.h"
#include "ir/quantization.h"
#include "ir/routines.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

constexpr int kRouter = 1;
constexpr int kRouterWeights = 14;
// A scale for a whole column is repeated in blocks of up to this many codes.
constexpr int64_t kMaxRepeatedBlock = 128;
constexpr int64_t kMinBlock = 16;
// The depth of a tile in the layout of ORT's CUDA provider.
constexpr int64_t kCudaTileDepth = 64;

// Where the inputs of one of the three matmuls are.
struct Projection {
  std::string name;
  int weights, bias, scales = kAbsent, zeros = kAbsent;
  int bits = 0;
};

Projection projection(const Node& node, int index) {
  const std::string name = fmt::format("fc{}", index + 1);
  if (node.op == "MoE") return {name, 2 + 2 * index, 3 + 2 * index};
  const int64_t bits =
      node.integer(name + "_expert_weight_bits", node.integer("expert_weight_bits", 4));
  return {name,          2 + 3 * index, 4 + 3 * index,
          3 + 3 * index, 11 + index,    static_cast<int>(std::clamp<int64_t>(bits, -1, 64))};
}

// Each token's experts and their shares, both [tokens, k].
struct Routing {
  Tensor choices, shares;
};

Tensor of_choices(Tensor by_expert, Tensor choices) {
  return gather(by_expert, {Affine::of_axis(0), {}}, choices.shape(), {1}, {choices});
}

// Phi-3.5-MoE's: a choice's share is its softmax among those close to it that are still to be had.
Tensor sparse_mixer(Tensor logits, Tensor choices) {
  constexpr double kJitter = 0.01;
  const Tensor own = insert_axis(of_choices(logits, choices), 2);
  const Tensor others = insert_axis(logits, 1);
  const Tensor is_far = less(2 * kJitter * maximum(abs(others), own), own - others);
  const Tensor is_taken = equal(indices_along(logits.builder(), logits.extent(1), 2, 3),
                                insert_axis(slice(choices, 1, 0, 1), 2)) &
                          equal(indices_along(logits.builder(), 2, 1, 3), 1);
  return 1 / squeeze(sum(select(is_far | is_taken, 0, exp(others - own)), {2}), {2});
}

Routing route(Call& x) {
  const Node& node = x.node();
  const Tensor logits = widen(x[kRouter]);
  const int64_t k = node.integer("k", 1);
  require(k <= logits.extent(1), "k is {}, but there are {} experts", k, logits.extent(1).sample());
  const Tensor choices = sort_order(logits, 1, true, k);
  const bool normalises = node.flag("normalize_routing_weights");
  if (x.has(kRouterWeights)) {
    require_shape(x[kRouterWeights], logits.shape(), "router_weights");
    const Tensor shares = of_choices(widen(x[kRouterWeights]), choices);
    const Tensor total = sum(shares, {1});
    return {choices, normalises ? select(equal(total, 0), 0, shares / total) : shares};
  }
  if (node.flag("use_sparse_mixer")) return {choices, sparse_mixer(logits, choices)};
  const Tensor chosen = of_choices(logits, choices);
  const Tensor peak = reduce(ScalarOp::Max, chosen, {1});
  const Tensor powers = exp(chosen - peak);
  return {choices, powers / sum(normalises ? powers : exp(logits - peak), {1})};
}

bool fits_cuda_tiles(int bits, int64_t columns, int64_t depth) {
  return depth % kCudaTileDepth == 0 && columns % (16 / bits) == 0;
}

// Bytes [experts, columns, depth in bytes], from the layout of CUTLASS's mixed-type GEMM for sm_80.
// There, 16 / bits neighbouring columns take turns with a tile each. In each 16 bytes of a tile,
// byte 2m + h holds the codes 8g + m, for the 8 / bits values of g from h * 8 / bits on.
Tensor from_cuda_layout(Tensor packed, int bits, Size experts, int64_t columns, int64_t depth) {
  const int64_t fields = 8 / bits;
  require(fits_cuda_tiles(bits, columns, depth),
          "weights that are prepacked for CUDA cannot be {} by {}; build the model with "
          "qmoe_weights_prepacked=0",
          depth, columns);
  const Tensor tiles = reshape(packed, {experts * (columns / fields / 2), depth / kCudaTileDepth,
                                        2 * fields, kCudaTileDepth / fields / 16, bits, fields, 2});
  // The last axes are h, g within its byte, m over the fields, and m within a new byte.
  const Tensor bytes = insert_axis(transpose(tiles, {0, 2, 1, 3, 6, 4, 5}), 5);
  const Tensor shifts = cast(indices_along(packed.builder(), fields, 5, 8) * bits, DType::I32);
  Shape shape = bytes.shape();
  shape[5] = fields;
  shape[7] = 1;
  Tensor joined = packed.builder().number(DType::I32, 0);
  for (int field = 0; field < fields; ++field) {
    const Tensor own = cast(broadcast(slice(bytes, 7, field, 1), shape), DType::I32);
    joined = joined + bit_and(shift_right(own, shifts), (1 << bits) - 1) * (1 << field * bits);
  }
  return reshape(cast(joined, DType::U8), {experts, columns, depth / fields});
}

Tensor padded_to(Tensor x, Size length) {
  Shape shape = x.shape();
  shape.back() = length;
  return pad(x, Shape(shape.size()), shape, like(x, 0));
}

class Mixture {
 public:
  explicit Mixture(Call& x)
      : x_(x),
        node_(x.node()),
        hidden_(x[0].shape().back().pin()),
        experts_(x[kRouter].extent(1)),
        routing_(route(x)) {
    const Projection down = projection(node_, 1);
    require_rank(x[down.weights], 3, "fc2_experts_weights");
    const int64_t fields = down.bits > 0 ? 8 / down.bits : 1;
    const int64_t rows = x[down.weights].extent(1).pin();
    inner_ = hidden_ > 0 ? rows * x[down.weights].extent(2).pin() * fields / hidden_ : 0;
    require(inner_ > 0, "the input {} does not fit fc2_experts_weights {}", describe(x[0].shape()),
            describe(x[down.weights].shape()));
    const std::string activation = node_.text("activation_type", "relu");
    is_fused_ = activation.ends_with("glu") && !x.has(projection(node_, 2).weights);
    require_rank(x[2], 3, "fc1_experts_weights");
    is_transposed_ = rows != hidden_ || (is_fused_ && x[2].extent(1) != 2 * inner_);
    // Old exports for the CPU have that shape too, but ORT's CUDA provider takes only halves.
    const int64_t prepacked = node_.integer("weights_prepacked", -1);
    const bool suits_cuda = down.bits > 0 && is_transposed_ && byte_size(x[0].type()) == 2 &&
                            fits_cuda_tiles(down.bits, hidden_, inner_) &&
                            fits_cuda_tiles(down.bits, inner_, hidden_);
    is_prepacked_ = down.bits > 0 && (prepacked < 0 ? suits_cuda : prepacked != 0);
  }

  Tensor result() {
    const Tensor tokens = reshape(x_[0], {routing_.choices.extent(0), hidden_});
    const Tensor inner = narrow(activated(tokens), tokens.type());
    const Tensor each =
        project(1, reshape(inner, {element_count(routing_.choices.shape()), inner_}), hidden_);
    return reshape(sum(each * insert_axis(routing_.shares, 2), {1}), x_[0].shape());
  }

 private:
  Tensor activated(Tensor tokens) {
    Tensor gate = project(0, tokens, is_fused_ ? 2 * inner_ : inner_);
    std::optional<Tensor> linear;
    if (is_fused_) {
      const bool interleaves = node_.integer("swiglu_fusion") != 2;
      linear = slice(gate, 2, interleaves ? 1 : inner_, inner_, interleaves ? 2 : 1);
      gate = slice(gate, 2, 0, inner_, interleaves ? 2 : 1);
    } else if (x_.has(projection(node_, 2).weights)) {
      linear = project(2, tokens, inner_);
    }
    const std::string kind = node_.text("activation_type", "relu");
    if (kind == "swiglu" && linear) return swiglu(gate, *linear);
    if (kind == "relu" || kind == "relu2") gate = maximum(gate, 0);
    if (kind == "relu2") gate = gate * gate;
    if (kind == "silu") gate = apply_operator("Swish", {gate});
    if (kind == "gelu" || kind == "geglu")
      gate = apply_operator("Gelu", {gate}, {{"approximate", std::string("tanh")}});
    return linear ? gate * *linear : gate;
  }

  Tensor swiglu(Tensor gate, Tensor linear) const {
    const auto swish = [&](Tensor each) {
      return apply_operator("Swish", {each}, {{"alpha", node_.real("activation_alpha", 1)}});
    };
    const float beta = node_.real("activation_beta", 0);
    if (!node_.attributes.contains("swiglu_limit")) return swish(gate) * (linear + beta);
    const float limit = node_.real("swiglu_limit", 0);
    gate = node_.flag("swiglu_limit_after_activation") ? minimum(swish(gate), limit)
                                                       : swish(minimum(gate, limit));
    return gate * (clamp(linear, -limit, limit) + beta);
  }

  // [tokens, k, columns] in f32, of one row for each token or for each of its choices.
  Tensor project(int index, Tensor rows, int64_t columns) {
    const Projection inputs = projection(node_, index);
    const int64_t depth = rows.extent(1).pin();
    const int64_t fields = inputs.bits > 0 ? 8 / inputs.bits : 1;
    Tensor weights = x_[inputs.weights];
    require_shape(weights,
                  is_transposed_ ? Shape{experts_, depth, ceil_div(columns, fields)}
                                 : Shape{experts_, columns, ceil_div(depth, fields)},
                  inputs.name + "_experts_weights");
    // Plain weights lie column by column, whichever shape they declare.
    weights = is_prepacked_ ? from_cuda_layout(weights, inputs.bits, experts_, columns, depth)
                            : reshape(weights, {experts_, columns, ceil_div(depth, fields)});

    ir::Builder& builder = x_.builder();
    ir::Experts how{.bits = inputs.bits};
    Tensor scales = builder.number(DType::F32, 0, {0});
    Tensor zeros = scales;
    if (inputs.bits > 0) std::tie(scales, zeros) = by_blocks(inputs, columns, depth, how);
    const int64_t padded =
        round_up(depth, inputs.bits > 0 ? how.block : ir::Experts::kDepthMultiple);
    const Shape& chosen = routing_.choices.shape();
    const Tensor choices = reshape(routing_.choices, {element_count(chosen)});
    const Tensor products = builder.add(
        how, {padded_to(rows, padded), choices, padded_to(weights, padded / fields), scales, zeros},
        DType::F32, {choices.extent(0), columns});
    const Tensor result = reshape(products, {chosen[0], chosen[1], columns});
    if (!x_.has(inputs.bias)) return result;
    require_shape(x_[inputs.bias], {experts_, columns}, inputs.name + "_experts_bias");
    if (uniform_value(x_[inputs.bias]) == 0) return result;  // As genai writes for no bias.
    return result + widen(take(x_[inputs.bias], routing_.choices, 0));
  }

  // The scales and the zeros, as ir::Experts has them. It sets the block.
  std::pair<Tensor, Tensor> by_blocks(const Projection& inputs, int64_t columns, int64_t depth,
                                      ir::Experts& how) {
    const Tensor scales = cast(x_[inputs.scales], x_[0].type());
    const int64_t given = node_.integer("block_size");
    const bool is_blocked = given > 0 && scales.rank() == 3;
    how.block = is_blocked ? given : std::clamp(depth & -depth, kMinBlock, kMaxRepeatedBlock);
    how.allows_bytes = node_.integer("accuracy_level") == kInt8Accuracy;
    const Shape shape{experts_, columns, ceil_div(depth, how.block)};
    const Shape stored = is_blocked ? shape : Shape{experts_, columns};
    require_shape(scales, stored, inputs.name + "_scales");
    const auto spread = [&](Tensor x) {
      return is_blocked ? x : broadcast(insert_axis(x, 2), shape);
    };
    // Unlike a view, a merge is folded into a weight of its own.
    const Tensor repeated =
        is_blocked ? scales : reshape(reshape(spread(scales), {element_count(shape)}), shape);
    if (!x_.has(inputs.zeros)) return {repeated, x_.builder().number(DType::F32, 0, {0})};

    Shape bytes = stored;
    bytes.back() = ceil_div(stored.back(), 8 / inputs.bits);
    require_shape(x_[inputs.zeros], bytes, inputs.name + "_zero_points");
    bytes.back() = bytes.back() * (8 / inputs.bits);
    const Tensor zeros = reshape(unpack_bits(x_[inputs.zeros], inputs.bits), bytes);
    return {repeated, cast(spread(slice(zeros, zeros.rank() - 1, 0, stored.back())), DType::F32)};
  }

  Call& x_;
  const Node& node_;
  int64_t hidden_, inner_;
  Size experts_;
  Routing routing_;
  bool is_fused_;       // Whether fc1 has both the gate and the linear part.
  bool is_transposed_;  // Whether the weights' shapes have the depth first.
  bool is_prepacked_;   // Whether they are in the layout of ORT's CUDA provider.
};

Tensor mixture_of_experts(Call& x) {
  require_rank(x[0], "the input", 2, 3);
  require_rank(x[kRouter], 2, "router_probs");
  const Size tokens = element_count(std::span(x[0].shape()).first(x[0].rank() - 1));
  require_shape(x[kRouter], {tokens, x[kRouter].extent(1)}, "router_probs");
  return x[0].is_empty() ? x[0] : Mixture(x).result();
}

std::string refuse_other_mixtures(const Model&, const Node& node) {
  if (node.integer("k", 1) < 1) return "k is not positive; give each token an expert";
  if (node.flag("use_sparse_mixer") && node.integer("k", 1) != 2)
    return "the sparse mixer chooses two experts; set k to 2";
  return unless_one_of(node, "activation_type",
                       {"relu", "gelu", "silu", "identity", "swiglu", "geglu", "relu2"});
}

std::string refuse_other_codes(const Model& model, const Node& node) {
  constexpr std::string_view kRemedy = "build the model with moe_quant_type=int4 or int8";
  if (const std::string kind = node.text("quant_type", "int"); kind != "int")
    return fmt::format("experts in {} are not supported; {}", kind, kRemedy);
  for (const int index : {0, 1, 2}) {
    const Projection inputs = projection(node, index);
    if (inputs.bits != 2 && inputs.bits != 4 && inputs.bits != 8)
      return fmt::format("experts of {} bits are not supported; {}", inputs.bits, kRemedy);
    if (node.input(inputs.weights) != kAbsent &&
        model.values[node.input(inputs.weights)].type != DType::U8)
      return fmt::format("the weights of {} are not uint8; {}", inputs.name, kRemedy);
  }
  const int64_t block = node.integer("block_size");
  if (block > 0 && (block < kMinBlock || !std::has_single_bit(static_cast<uint64_t>(block))))
    return fmt::format("block_size is {}; quantise in blocks of a power of two from 16 up", block);
  return refuse_other_mixtures(model, node);
}

}  // namespace

Operators experts_operators() {
  const std::vector<std::string_view> common{"activation_alpha",
                                             "activation_beta",
                                             "activation_type",
                                             "k",
                                             "normalize_routing_weights",
                                             "swiglu_fusion",
                                             "swiglu_limit",
                                             "swiglu_limit_after_activation",
                                             "use_sparse_mixer"};
  std::vector<std::string_view> quantized = common;
  quantized.insert(quantized.end(), {"accuracy_level", "block_size", "expert_weight_bits",
                                     "fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                     "fc3_expert_weight_bits", "quant_type", "weights_prepacked"});
  return {
      {.name = "com.microsoft.MoE",
       .lower = mixture_of_experts,
       .attributes = common,
       .refuse = refuse_other_mixtures,
       .declines = "an unknown activation",
       .inputs = 8,
       .outputs = 1},
      {.name = "com.microsoft.QMoE",
       .lower = mixture_of_experts,
       .attributes = quantized,
       .refuse = refuse_other_codes,
       .declines = "experts that are not integers of 2, 4 or 8 bits",
       .inputs = kRouterWeights + 1,
       .outputs = 1},
  };
}

}  // namespace strobe::onnx

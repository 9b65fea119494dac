// The com.microsoft activations, and products with an activation or transposes folded in.

#include <algorithm>
#include <array>

#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

// What ORT's optimisers fold into a convolution or a Gemm, with how many parameters it takes.
struct FusedActivation {
  std::string_view name;
  size_t parameters;
};
constexpr std::array<FusedActivation, 14> kFusedActivations{{
    {"", 0},
    {"Relu", 0},
    {"Sigmoid", 0},
    {"Softplus", 0},
    {"Softsign", 0},
    {"Tanh", 0},
    {"Elu", 1},
    {"LeakyRelu", 1},
    {"ThresholdedRelu", 1},
    {"Clip", 2},
    {"HardSigmoid", 2},
    {"ParametricSoftplus", 2},
    {"ScaledTanh", 2},
    {"Selu", 2},
}};

// FusedConv lists them, and FusedGemm names each.
std::vector<float> parameters_of(const Node& node) {
  auto values = node.attribute<std::vector<float>>("activation_params");
  for (const char* key : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (node.attributes.contains(key)) values.push_back(node.real(key, 0));
  }
  return values;
}

std::string refuse_unknown_activation(const Model&, const Node& node) {
  const std::string name = node.text("activation", "");
  const auto* found = std::ranges::find(kFusedActivations, name, &FusedActivation::name);
  if (found == kFusedActivations.end())
    return fmt::format("the activation '{}' is not supported; make it a node of its own", name);
  if (parameters_of(node).size() == found->parameters) return "";
  return fmt::format("the activation '{}' takes {} parameter(s); give just those", name,
                     found->parameters);
}

Tensor fused_activation(const Node& node, Tensor x) {
  const std::string name = node.text("activation", "");
  const std::vector<float> given = parameters_of(node);
  if (name.empty()) return x;
  if (name == "Clip") return clamp(x, given[0], given[1]);
  if (name == "ScaledTanh") return given[0] * tanh(as_real(x) * given[1]);
  if (name == "ParametricSoftplus") return given[0] * apply_operator("Softplus", {x * given[1]});
  Attributes attributes;
  if (!given.empty()) attributes["alpha"] = given[0];
  if (given.size() > 1) attributes[name == "Selu" ? "gamma" : "beta"] = given[1];
  return apply_operator(name, {x}, attributes);
}

// Gemm or Conv of the first three inputs.
Tensor contraction_before_activation(Call& x, std::string_view op) {
  std::vector<Tensor> inputs{x[0], x[1]};
  if (x.has(2)) inputs.push_back(x[2]);
  return apply_operator(op, inputs, x.node().attributes);
}

Tensor fused_conv(Call& x) {
  const Tensor result = contraction_before_activation(x, "Conv");
  if (!x.has(3)) return fused_activation(x.node(), result);
  require_shape(x[3], result.shape(), "Z");
  return fused_activation(x.node(), result + x[3]);
}

Tensor fused_matmul(Call& x) {
  const auto operand = [&](int input, const char* batch_transposed, const char* transposed) {
    const int rank = x[input].rank();
    if (rank < 2) return x[input];
    const Tensor matrices =
        x.node().flag(batch_transposed) ? move_axis(x[input], 0, rank - 2) : x[input];
    return x.node().flag(transposed) ? move_axis(matrices, rank - 1, rank - 2) : matrices;
  };
  const Tensor result =
      numpy_matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const float alpha = x.node().real("alpha", 1);
  return alpha == 1 ? result : widen(result) * alpha;
}

// Input 0, plus the bias if there is one.
Tensor biased(Call& x) {
  if (!x.has(1)) return x[0];
  require(x[0].rank() > 0, "the input is a scalar");
  require_shape(x[1], {x[0].shape().back()}, "the bias");
  return x[0] + x[1];
}

Tensor bias_gelu(Call& x) { return apply_operator("Gelu", {biased(x)}); }

Tensor fast_gelu(Call& x) {
  return apply_operator("Gelu", {biased(x)}, {{"approximate", std::string("tanh")}});
}

Tensor quick_gelu(Call& call) {
  const Tensor x = widen(call[0]);
  return x * apply_operator("Sigmoid", {x * call.node().real("alpha", 1.702F)});
}

}  // namespace

Operators fused_activations_operators() {
  return {
      with_counts(1, 1, {"com.microsoft.Gelu", bias_gelu}),
      with_counts(2, 1, {"com.microsoft.BiasGelu", bias_gelu}),
      with_counts(2, 1, {"com.microsoft.FastGelu", fast_gelu}),
      with_counts(1, 1, {"com.microsoft.QuickGelu", quick_gelu, {"alpha"}}),
      with_counts(2, 1,
                  {"com.microsoft.FusedMatMul",
                   fused_matmul,
                   {"alpha", "transA", "transB", "transBatchA", "transBatchB"}}),
      with_counts(3, 1,
                  {.name = "com.microsoft.FusedGemm",
                   .lower =
                       [](Call& x) {
                         return fused_activation(x.node(),
                                                 contraction_before_activation(x, "Gemm"));
                       },
                   .attributes = {"activation", "activation_alpha", "activation_beta",
                                  "activation_gamma", "alpha", "beta", "transA", "transB"},
                   .refuse = refuse_unknown_activation,
                   .declines = "an activation that ORT does not fuse"}),
      with_counts(4, 1,
                  {.name = "com.microsoft.FusedConv",
                   .lower = fused_conv,
                   .attributes = {"activation", "activation_params", "auto_pad", "dilations",
                                  "group", "kernel_shape", "pads", "strides"},
                   .refuse = refuse_unknown_activation,
                   .declines = "an activation that ORT does not fuse"}),
  };
}

}  // namespace strobe::onnx

// Activation functions.

#include <numbers>

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

Tensor gelu(Call& call) {
  const Tensor x = as_real(call[0]);
  if (call.node().text("approximate", "none") != "tanh") {
    return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
  }
  const double root_of_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (1 + tanh(root_of_two_over_pi * (x + 0.044715 * x * x * x)));
}

Tensor hard_sigmoid(Tensor x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Tensor elu(Tensor x, double alpha) { return select(less(x, 0), alpha * (exp(x) - 1), x); }

Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }

Tensor softplus(Tensor x) { return maximum(x, 0) + map(ScalarOp::Log1p, {exp(-abs(x))}); }

Tensor celu(Call& x) {
  const float alpha = x.node().real("alpha", 1);
  return select(less(x[0], 0), alpha * (exp(x[0] / alpha) - 1), x[0]);
}

Tensor shrink(Call& call) {
  const Tensor x = as_real(call[0]);
  const float limit = call.node().real("lambd", 0.5F);
  const float bias = call.node().real("bias", 0);
  return select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0));
}

}  // namespace

Operators activation_operators() {
  return {
      {"Relu", [](Call& x) { return maximum(x[0], 0); }},
      {"LeakyRelu",
       [](Call& x) { return select(less(x[0], 0), x[0] * x.node().real("alpha", 0.01F), x[0]); },
       {"alpha"}},
      {"PRelu", [](Call& x) { return select(less(x[0], 0), x[0] * x[1], x[0]); }},
      {"Elu", [](Call& x) { return elu(as_real(x[0]), x.node().real("alpha", 1)); }, {"alpha"}},
      {"Selu",
       [](Call& x) {
         return x.node().real("gamma", 1.0507010F) *
                elu(as_real(x[0]), x.node().real("alpha", 1.6732632F));
       },
       {"alpha", "gamma"}},
      {"Sigmoid", [](Call& x) { return sigmoid(as_real(x[0])); }},
      {"HardSigmoid",
       [](Call& x) {
         return hard_sigmoid(x[0], x.node().real("alpha", 0.2F), x.node().real("beta", 0.5F));
       },
       {"alpha", "beta"}},
      {"HardSwish", [](Call& x) { return x[0] * hard_sigmoid(x[0], 1.0 / 6, 0.5); }},
      {"Softplus", [](Call& x) { return softplus(x[0]); }},
      {"Gelu", gelu, {"approximate"}},
      {"Celu", celu, {"alpha"}},
      {"Mish", [](Call& x) { return x[0] * tanh(softplus(x[0])); }},
      {"Shrink", shrink, {"bias", "lambd"}},
      {"Softsign", [](Call& x) { return x[0] / (1 + abs(x[0])); }},
      {"Swish",
       [](Call& x) { return x[0] * sigmoid(x[0] * x.node().real("alpha", 1)); },
       {"alpha"}},
      {"ThresholdedRelu",
       [](Call& x) { return select(less(x.node().real("alpha", 1), x[0]), x[0], 0); },
       {"alpha"}},
  };
}

}  // namespace strobe::onnx

// ORT's gated norm and gated sum.

#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

Tensor gated_rms_norm(Call& x) {
  require_rank(x[1], 1, "scale");
  require_shape(x[2], x[0].shape(), "gate");
  const Size size = x[1].extent(0);
  Shape shape = x[0].shape();
  require(!shape.empty() && size > 0 && floor_div(shape.back(), size) * size == shape.back(),
          "the shape {} does not end in a multiple of the scale's {} elements", describe(shape),
          size.sample());
  shape.back() = floor_div(shape.back(), size);
  shape.push_back(size);
  const Tensor values = widen(reshape(x[0], shape));
  const Tensor gate = widen(reshape(x[2], shape));
  const Tensor inverse =
      1 / sqrt(mean(values * values, {x[0].rank()}) + x.node().real("epsilon", 1e-5F));
  const bool is_sigmoid = x.node().text("activation", "silu") == "sigmoid";
  const Tensor result =
      values * inverse * widen(x[1]) * apply_operator(is_sigmoid ? "Sigmoid" : "Swish", {gate});
  return reshape(narrow(result, x[0].type()), x[0].shape());
}

Tensor gated_add(Call& x) {
  require(x[0].rank() > 0, "X is a scalar");
  require_shape(x[1], x[0].shape(), "Y");
  Shape shape = x[0].shape();
  shape.back() = 1;
  require_shape(x[2], shape, "gate");
  return x[0] + x[1] * x[2];
}

}  // namespace

Operators gates_operators() {
  return {
      {.name = "com.microsoft.GatedRMSNorm",
       .lower = gated_rms_norm,
       .attributes = {"activation", "epsilon"},
       .refuse =
           [](const Model&, const Node& node) {
             return unless_one_of(node, "activation", {"silu", "swish", "sigmoid"});
           },
       .declines = "an unknown activation",
       .inputs = 3,
       .outputs = 1},
      with_counts(3, 1, {"com.microsoft.GatedAdd", gated_add}),
  };
}

}  // namespace strobe::onnx

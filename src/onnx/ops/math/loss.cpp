// Classification losses, which evaluation graphs compute without training.

#include "ir/routines.h"
#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

// From log-probabilities [batch, classes, space...], the targets and the classes' weights.
Tensor negative_log_likelihood(Call& call, Tensor x) {
  require_rank(x, "the input", 2, kAnyCount);
  Shape shape = x.shape();
  shape.erase(shape.begin() + 1);
  require_shape(call[1], shape, "the target");
  Tensor target = cast(call[1], DType::I64);
  Tensor counts = call.builder().number(DType::Bool, 1, shape);
  if (call.node().attributes.contains("ignore_index")) {
    counts = !equal(target, call.builder().iota({call.node().integer("ignore_index")}));
    target = select(counts, target, 0);
  }
  target = check_range(target, 0, x.extent(1) - 1, "the target");
  IndexMap source = identity_map(shape);
  source.emplace(source.begin() + 1);
  Tensor loss = -gather(x, source, shape, {1}, {target});
  Tensor weight = like(x, 1);
  if (call.has(2)) {
    require_shape(call[2], {x.extent(1)}, "the weight");
    weight = widen(take(call[2], target, 0));
    loss = loss * weight;
  }
  loss = select(counts, loss, 0);

  const std::string reduction = call.node().text("reduction", "mean");
  if (reduction == "none") return loss;
  const std::vector<int> axes = ir::axis_range(0, loss.rank());
  const Tensor total = sum(loss, axes);
  return squeeze(reduction == "sum" ? total : total / sum(select(counts, weight, 0), axes), axes);
}

Tensor softmax_cross_entropy(Call& x) {
  const Tensor log_probabilities =
      apply_operator("LogSoftmax", {widen(x[0])}, {{"axis", int64_t{1}}});
  x.set(1, log_probabilities);
  return negative_log_likelihood(x, log_probabilities);
}

Operator loss(std::string_view name, Tensor (*lower)(Call&)) {
  return {.name = name,
          .lower = lower,
          .attributes = {"ignore_index", "reduction"},
          .refuse =
              [](const Model&, const Node& node) {
                return unless_one_of(node, "reduction", {"mean", "sum", "none"});
              },
          .declines = "an unknown reduction"};
}

}  // namespace

Operators loss_operators() {
  return {
      loss("NegativeLogLikelihoodLoss",
           [](Call& x) { return negative_log_likelihood(x, widen(x[0])); }),
      loss("SoftmaxCrossEntropyLoss", softmax_cross_entropy),
  };
}

}  // namespace strobe::onnx

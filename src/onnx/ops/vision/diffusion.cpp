// What ORT's transformer optimiser puts into diffusion models. ORT has only CUDA kernels for these.

#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

Tensor channels_to_front(Tensor x) { return move_axis(x, x.rank() - 1, 1); }
Tensor channels_to_back(Tensor x) { return move_axis(x, 1, x.rank() - 1); }

// The schema describes Conv's layouts, but the filters too have their channels last.
Tensor nhwc_conv(Call& x) {
  require_rank(x[0], "X", 3, kAnyCount);
  require_rank(x[1], x[0].rank(), "W");
  std::vector<Tensor> inputs{channels_to_front(x[0]), channels_to_front(x[1])};
  if (x.has(2)) inputs.push_back(x[2]);
  return channels_to_back(apply_operator("Conv", inputs, x.node().attributes));
}

// Takes and gives the layout that the node declares.
template <bool HasSkip>
Tensor fused_group_norm(Call& x) {
  const Node& node = x.node();
  require_rank(x[0], 4, "X");
  const bool is_last = node.flag("channels_last", true);
  const auto as_planes = [&](Tensor image) { return is_last ? channels_to_front(image) : image; };
  const auto as_declared = [&](Tensor image) { return is_last ? channels_to_back(image) : image; };
  Tensor total = as_planes(x[0]);
  const Size batch = total.extent(0);
  const Size channels = total.extent(1);
  require_shape(x[1], {channels}, "gamma");
  require_shape(x[2], {channels}, "beta");
  if (HasSkip) {
    // In this order, a preceding convolution can absorb both additions.
    if (x.has(4)) {
      require_shape(x[4], {channels}, "bias");
      total = total + along_axis(x[4], 1, 4);
    }
    require(x[3].rank() == 2 || x[3].rank() == 4, "skip has the shape {} and must have 2 or 4 axes",
            describe(x[3].shape()));
    const Tensor skip = x[3].rank() == 2 ? insert_axis(insert_axis(x[3], 2), 3) : as_planes(x[3]);
    const Shape for_each_channel{batch, channels, 1, 1};
    require(skip.shape() == for_each_channel || skip.shape() == total.shape(),
            "skip has the shape {}, and must have that of X, {}, or one value for each of its "
            "images and channels",
            describe(x[3].shape()), describe(x[0].shape()));
    total = total + skip;
    x.set(1, as_declared(total));
  }
  const Tensor norm = apply_operator(
      "GroupNormalization", {widen(total), x[1], x[2]},
      {{"epsilon", node.real("epsilon", 1e-5F)}, {"num_groups", node.integer("groups")}});
  return as_declared(node.flag("activation") ? norm * apply_operator("Sigmoid", {norm}) : norm);
}

std::string refuse_other_activation(const Model&, const Node& node) {
  const int64_t activation = node.integer("activation");
  if (activation == 0 || activation == 1) return "";
  return fmt::format("the activation {} is unknown; use 0 for none, or 1 for SiLU", activation);
}

Tensor tokens_with_bias(Call& x) {
  require_rank(x[0], 3, "X");
  require_shape(x[1], {x[0].extent(2)}, "bias");
  return x[0] + x[1];
}

Tensor bias_add(Call& x) {
  require_shape(x[2], x[0].shape(), "skip");
  return tokens_with_bias(x) + x[2];
}

Tensor bias_split_gelu(Call& x) {
  const Tensor both = tokens_with_bias(x);
  const Size half = floor_div(both.extent(2), 2);
  require(half * 2 == both.extent(2), "X has the shape {}, whose last axis must be even",
          describe(both.shape()));
  return slice(both, 2, 0, half) * apply_operator("Gelu", {slice(both, 2, half, half)});
}

Operator group_norm_entry(std::string_view name, Tensor (*lower)(Call&)) {
  return {.name = name,
          .lower = lower,
          .attributes = {"activation", "channels_last", "epsilon", "groups"},
          .refuse = refuse_other_activation,
          .declines = "an unknown activation"};
}

}  // namespace

Operators diffusion_operators() {
  return {
      with_counts(3, 1,
                  {"com.microsoft.NhwcConv",
                   nhwc_conv,
                   {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}}),
      with_counts(3, 1, group_norm_entry("com.microsoft.GroupNorm", fused_group_norm<false>)),
      with_counts(5, 2, group_norm_entry("com.microsoft.SkipGroupNorm", fused_group_norm<true>)),
      with_counts(3, 1, {"com.microsoft.BiasAdd", bias_add}),
      with_counts(2, 1, {"com.microsoft.BiasSplitGelu", bias_split_gelu}),
  };
}

}  // namespace strobe::onnx

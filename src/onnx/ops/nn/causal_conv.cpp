// CausalConvWithState, of ai.onnx and of com.microsoft.

#include "ir/limits.h"
#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

// So few taps are spelled out, which makes one kernel with the activation and what follows it.
constexpr int64_t kMaxSpelledTaps = 8;

// `line` is [batch, positions, channels] and the filters [channels, 1, taps].
Tensor convolve_line(Tensor line, Tensor filters, int64_t dilation, Size length) {
  const int64_t channels = filters.extent(0).pin();
  const int64_t taps = filters.extent(2).pin();
  if (taps > kMaxSpelledTaps) {
    const Tensor result =
        convolve(move_axis(line, 2, 1), filters, {{.dilation = dilation}}, channels, {length});
    return widen(move_axis(result, 1, 2));
  }
  // Unlike a view, a merge is folded, so that each tap's weights are adjacent.
  const Tensor by_taps = widen(reshape(move_axis(filters, 0, 2), {taps * channels}));
  const auto term = [&](int64_t tap) {
    return widen(slice(line, 1, tap * dilation, length)) *
           slice(by_taps, 0, tap * channels, channels);
  };
  Tensor total = term(0);
  for (int64_t tap = 1; tap < taps; ++tap) total = total + term(tap);
  return total;
}

Tensor causal_conv_with_state(Call& x) {
  const Node& node = x.node();
  const bool is_last = node.flag("channels_last");
  require_rank(x[0], "the input", 3, is_last ? ir::kMaxAxes : 3);
  require_rank(x[1], 3, "weight");
  const int axis = is_last ? 1 : 2;
  const Size batch = x[0].extent(0);
  const Size length = x[0].extent(axis);
  const Size channels =
      is_last ? element_count(std::span(x[0].shape()).subspan(2)) : x[0].extent(1);
  require_shape(x[1], {channels, 1, larger(x[1].extent(2), 1)}, "weight");
  const int64_t dilation = node.integer("dilation", 1);
  const Size carried = (x[1].extent(2) - 1) * dilation;
  const auto shape_with = [&](Size positions) {
    Shape shape = x[0].shape();
    shape[axis] = positions;
    return shape;
  };
  const auto to_line = [&](Tensor each) {
    return is_last ? reshape(each, {batch, each.extent(1), channels}) : move_axis(each, 1, 2);
  };
  const auto from_line = [&](Tensor each) {
    return is_last ? reshape(each, shape_with(each.extent(1))) : move_axis(each, 2, 1);
  };

  const Tensor past = x.has(3) ? x[3] : x.builder().number(x[0].type(), 0, shape_with(carried));
  require_shape(past, shape_with(carried), "past_state");
  const Tensor line = ir::concat({to_line(past), to_line(x[0])}, 1);
  x.set(1, from_line(slice(line, 1, length, carried)));
  if (x[0].is_empty()) return x[0];
  Tensor result = convolve_line(line, x[1], dilation, length);
  if (x.has(2)) {
    require_shape(x[2], {channels}, "bias");
    result = result + widen(x[2]);
  }
  if (node.text("activation", "none") != "none") result = apply_operator("Swish", {result});
  return from_line(narrow(result, x[0].type()));
}

std::string refuse_other_states(const Model&, const Node& node) {
  if (node.integer("ndim", 1) != 1) return "ndim must be 1; reshape the input to one spatial axis";
  if (node.integer("dilation", 1) < 1) return "the dilation is not positive; use 1 for none";
  for (const char* name : {"state_window", "state_update_capacity", "state_length",
                           "input_channels", "input_channel_offset"}) {
    if (node.integer(name) != 0)
      return fmt::format("{} is not supported; build the model without it", name);
  }
  const int64_t layout = node.integer("state_channels_last", -1);
  if (layout != -1 && layout != node.integer("channels_last"))
    return "the state must have the input's layout; build the model without state_channels_last";
  return unless_one_of(node, "activation", {"none", "silu", "swish"});
}

}  // namespace

Operators causal_conv_operators() {
  return {
      {.name = "CausalConvWithState",
       .lower = causal_conv_with_state,
       .attributes = {"activation", "dilation"},
       .refuse = refuse_other_states,
       .declines = "an unknown activation"},
      {.name = "com.microsoft.CausalConvWithState",
       .lower = causal_conv_with_state,
       .attributes = {"activation", "channels_last", "dilation", "input_channel_offset",
                      "input_channels", "ndim", "state_channels_last", "state_length",
                      "state_update_capacity", "state_window"},
       .refuse = refuse_other_states,
       .declines = "ndim above 1; a state_window; the attributes that only ORT's CUDA provider has",
       .inputs = 4,
       .outputs = 2},
  };
}

}  // namespace strobe::onnx

// Operators that rescale rows by their own statistics. All compute in float or wider.

#include <algorithm>

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

struct Shifted {
  Tensor values;  // Each row less its maximum.
  std::vector<int> axes;
};

// Before opset 13 a row is the given axis and all that follow it.
std::vector<int> softmax_axes(Call& x) {
  const bool flattens = x.node().version < 13;
  const int axis = normal_axis(x.node().integer("axis", flattens ? 1 : -1), x[0].rank());
  return ir::axis_range(axis, flattens ? x[0].rank() : axis + 1);
}

Shifted shift_for_softmax(Call& call) {
  const Tensor x = widen(call[0]);
  const std::vector<int> axes = softmax_axes(call);
  return {x - reduce(ScalarOp::Max, x, axes), axes};
}

Tensor hardmax(Call& call) {
  const Tensor x = call[0];
  const std::vector<int> axes = softmax_axes(call);
  const Tensor position = call.builder().iota(row_major_address(x.shape()), x.shape());
  const Tensor wins = equal(x, reduce(ScalarOp::Max, x, axes)) | !equal(x, x);
  const Tensor loser = call.builder().literal(DType::I64, highest(DType::I64));
  return cast(equal(position, reduce(ScalarOp::Min, select(wins, position, loser), axes)),
              x.type());
}

Tensor softmax(Call& call) {
  const auto [x, axes] = shift_for_softmax(call);
  const Tensor powers = exp(x);
  return powers * (1 / sum(powers, axes));
}

Tensor log_softmax(Call& call) {
  const auto [x, axes] = shift_for_softmax(call);
  return x - log(sum(exp(x), axes));
}

std::vector<int> trailing_axes(Call& x) {
  return ir::axis_range(normal_axis(x.node().integer("axis", -1), x[0].rank()), x[0].rank());
}

Tensor inverse_root_mean_square(Call& call, Tensor x, const std::vector<int>& axes) {
  return 1 / sqrt(mean(x * x, axes) + call.node().real("epsilon", 1e-5F));
}

// An input with the type and shape of `x`.
Tensor parameter(Call& call, int input, Tensor x) {
  return broadcast(cast(call[input], x.type()), x.shape());
}

Tensor layer_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  const std::vector<int> axes = trailing_axes(call);
  const Tensor centre = mean(x, axes);
  const Tensor centred = x - centre;
  const Tensor inverse = inverse_root_mean_square(call, centred, axes);
  call.set(1, centre);
  call.set(2, inverse);
  const Tensor scaled = centred * inverse * parameter(call, 1, x);
  return call.has(2) ? scaled + parameter(call, 2, x) : scaled;
}

Tensor rms_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  return x * inverse_root_mean_square(call, x, trailing_axes(call)) * parameter(call, 1, x);
}

// A parameter whose first axis is the channels of `x`, made to broadcast against `x`.
Tensor per_channel(Tensor parameter, Tensor x) {
  require(x.rank() >= 2 && parameter.rank() >= 1 && parameter.rank() < x.rank() &&
              parameter.extent(0) == x.extent(1),
          "a parameter of shape {} does not match the channels of {}", describe(parameter.shape()),
          describe(x.shape()));
  Shape shape = parameter.shape();
  shape.resize(x.rank() - 1, 1);
  return broadcast(reshape(cast(parameter, x.type()), shape), x.shape());
}

Tensor instance_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  const std::vector<int> axes = ir::axis_range(2, x.rank());
  const Tensor centred = x - mean(x, axes);
  return centred * inverse_root_mean_square(call, centred, axes) * per_channel(call[1], x) +
         per_channel(call[2], x);
}

// Only the statistics are taken on the split channels, so the result can stay in the input's
// layout and fuse with what follows.
Tensor group_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  require_rank(x, "X", 2, kAnyCount);
  const int64_t groups = call.node().integer("num_groups");
  require(groups > 0 && floor_div(x.extent(1), groups) * groups == x.extent(1),
          "the channels of {} do not divide into {} groups", describe(x.shape()), groups);
  const Size members = floor_div(x.extent(1), groups);
  const auto for_each_channel = [&](Tensor of_group, Size batch) {
    Shape shape(x.rank(), 1);
    shape[0] = batch;
    shape[1] = x.extent(1);
    return reshape(broadcast(reshape(of_group, {batch, groups, 1}), {batch, groups, members}),
                   shape);
  };
  // Opset 18 had one scale and one bias for each group.
  const auto affine = [&](int input) {
    const Tensor given = cast(call[input], x.type());
    return call.node().version < 21 ? for_each_channel(given, 1) : per_channel(given, x);
  };
  Shape split = x.shape();
  split[1] = members;
  split.insert(split.begin() + 1, groups);
  const Tensor grouped = reshape(x, split);
  const std::vector<int> axes = ir::axis_range(2, grouped.rank());
  const Tensor centre = mean(grouped, axes);
  const Tensor inverse = inverse_root_mean_square(call, grouped - centre, axes);
  const Tensor centred = x - for_each_channel(centre, x.extent(0));
  return centred * for_each_channel(inverse, x.extent(0)) * affine(1) + affine(2);
}

Tensor mean_variance_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  const std::vector<int64_t> given = call.node().integers(
      "axes", call.node().flag("across_channels") ? std::vector<int64_t>{0, 1, 2, 3}
                                                  : std::vector<int64_t>{0, 2, 3});
  const std::vector<int> axes = given.empty() ? ir::axis_range(0, x.rank())
                                              : normal_axes({given.begin(), given.end()}, x.rank());
  const Tensor centred = x - mean(x, axes);
  if (!call.node().flag("normalize_variance", true)) return centred;
  return centred / (sqrt(mean(centred * centred, axes)) + call.node().real("epsilon", 1e-9F));
}

Tensor local_response_normalization(Call& call) {
  const Node& node = call.node();
  const Tensor x = widen(call[0]);
  require_rank(x, "X", 2, kAnyCount);
  const int64_t size = node.integer("size");
  require(size > 0, "size is {} and must be positive", size);
  Shape shape = x.shape();
  shape.emplace_back(size);
  IndexMap neighbour = identity_map(x.shape());
  neighbour[1] = neighbour[1] + Affine::of_axis(x.rank(), 1, -((size - 1) / 2));
  const Tensor window = checked_view(x, neighbour, shape, {1}, like(x, 0));
  const Tensor squares = squeeze(sum(window * window, {x.rank()}), {x.rank()});
  const Tensor base =
      node.real("bias", 1) + squares * (node.real("alpha", 1e-4F) / static_cast<double>(size));
  // Unlike Pow, these two are vectorised on the CPU.
  return x * exp(log(base) * -node.real("beta", 0.75F));
}

// One multiply and one add by vectors, which a preceding convolution can absorb.
Tensor batch_normalization(Call& call) {
  const Tensor x = call[0].rank() == 1 ? reshape(call[0], {call[0].extent(0), 1}) : call[0];
  const auto vector = [&](int input) { return cast(call[input], arithmetic_type(x.type())); };
  const Tensor scale = vector(1) / sqrt(vector(4) + call.node().real("epsilon", 1e-5F));
  const Tensor shift = vector(2) - vector(3) * scale;
  const Tensor scaled = x * per_channel(scale, x);
  return reshape(scaled + per_channel(shift, x), call[0].shape());
}

std::string refuse_statistics(const Model&, const Node& node) {
  const bool trains =
      node.flag("training_mode") || std::any_of(node.outputs.begin() + 1, node.outputs.end(),
                                                [](int id) { return id != kAbsent; });
  return trains ? "training mode is not supported; export the model in evaluation mode" : "";
}

Tensor lp_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  const int axis = normal_axis(call.node().integer("axis", -1), x.rank());
  const int64_t p = call.node().integer("p", 2);
  require(p == 1 || p == 2, "p is {} and must be 1 or 2", p);
  const Tensor norm = p == 1 ? sum(abs(x), {axis}) : sqrt(sum(x * x, {axis}));
  return select(equal(norm, 0), 0, x / norm);
}

}  // namespace

Operators normalization_operators() {
  return {
      {"Softmax", softmax, {"axis"}},
      {"LogSoftmax", log_softmax, {"axis"}},
      {"Hardmax", hardmax, {"axis"}},
      {"LayerNormalization", layer_normalization, {"axis", "epsilon", "stash_type"}},
      {"RMSNormalization", rms_normalization, {"axis", "epsilon", "stash_type"}},
      {"InstanceNormalization", instance_normalization, {"epsilon"}},
      {"GroupNormalization", group_normalization, {"epsilon", "num_groups", "stash_type"}},
      // The flags are those of ORT's own version, for opsets before 9.
      {"MeanVarianceNormalization",
       mean_variance_normalization,
       {"across_channels", "axes", "epsilon", "normalize_variance"}},
      {"LRN", local_response_normalization, {"alpha", "beta", "bias", "size"}},
      {"LpNormalization", lp_normalization, {"axis", "p"}},
      {.name = "BatchNormalization",
       .lower = batch_normalization,
       .attributes = {"epsilon", "momentum", "spatial", "training_mode"},
       .refuse = refuse_statistics,
       .declines = "training mode"},
  };
}

}  // namespace strobe::onnx

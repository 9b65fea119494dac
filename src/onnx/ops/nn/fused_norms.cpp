// ORT's layer norms, most of which also do the additions before them.

#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

constexpr float kDefaultEpsilon = 1e-12F;

struct Normalised {
  Tensor values, centre, inverse_deviation;
};

// A "simplified" norm leaves the mean in.
Normalised normalise(Tensor x, const std::vector<int>& axes, float epsilon, bool simplified) {
  const Tensor centre = mean(x, axes);
  const Tensor centred = simplified ? x : x - centre;
  const Tensor inverse = 1 / sqrt(mean(centred * centred, axes) + epsilon);
  return {centred * inverse, centre, inverse};
}

// A vector over the last axis of `x`, in its type.
Tensor row_vector(Tensor vector, Tensor x, const char* name) {
  require_shape(vector, {x.shape().back()}, name);
  return cast(vector, x.type());
}

Tensor simplified_layer_normalization(Call& call) {
  const Tensor x = widen(call[0]);
  const int axis = normal_axis(call.node().integer("axis", -1), x.rank());
  const Normalised norm =
      normalise(x, ir::axis_range(axis, x.rank()), call.node().real("epsilon", 1e-5F), true);
  call.set(1, norm.inverse_deviation);
  return norm.values * broadcast(cast(call[1], x.type()), x.shape());
}

template <bool Simplified>
Tensor skip_layer_normalization(Call& x) {
  require(x[0].rank() > 0, "the input is a scalar");
  const int bias = Simplified ? 3 : 4;
  // In this order, a preceding product can absorb both additions.
  Tensor total = widen(x[0]);
  if (x.has(bias)) total = total + row_vector(x[bias], total, "bias");
  total = total + broadcast(widen(x[1]), total.shape());
  if (x.has_output(3)) {
    // The norm's kernel can store only a value that the norm is computed from.
    const Tensor stored = narrow(total, x.output_type(3));
    x.set(3, stored);
    total = widen(stored);
  }
  const Normalised norm =
      normalise(total, {total.rank() - 1}, x.node().real("epsilon", kDefaultEpsilon), Simplified);
  x.set(1, norm.centre);
  x.set(2, norm.inverse_deviation);
  const Tensor scaled = norm.values * row_vector(x[2], total, "gamma");
  return !Simplified && x.has(3) ? scaled + row_vector(x[3], total, "beta") : scaled;
}

// In the quantised form, input i from 2 to 6 has its scale at i + 6 and its zero point at i + 11.
template <bool IsQuantized>
Tensor embed_layer_normalization(Call& x) {
  const auto real = [&](int input, Tensor part) {
    if (!IsQuantized) return widen(part);
    return dequantize(part, scalar_input(x, input + 11), scalar_input(x, input + 6));
  };
  require_rank(x[0], 2, "input_ids");
  require_rank(x[2], 2, "word_embedding");
  const Shape shape{x[0].extent(0), x[0].extent(1), x[2].extent(1)};
  const auto embed = [&](int table, Tensor ids) {
    require(x[table].rank() == 2 && x[table].extent(1) == shape[2],
            "the embedding tables {} and {} differ in width", describe(x[2].shape()),
            describe(x[table].shape()));
    return real(table, take(x[table], broadcast(ids, x[0].shape()), 0));
  };
  const bool has_positions = !IsQuantized && x.has(8);
  Tensor total =
      embed(2, x[0]) + embed(3, has_positions ? x[8] : indices_along(x.builder(), shape[1], 1, 2));
  require(x.has(1) == x.has(4), "segment_ids and segment_embedding must be given together");
  if (x.has(1)) total = total + embed(4, x[1]);
  x.set(2, total);

  Tensor lengths = x.builder().number(DType::I32, 0, {shape[0]});
  if (x.has(7)) {
    require_shape(x[7], x[0].shape(), "mask");
    lengths = squeeze(sum(cast(equal(x[7], 1), DType::I32), {1}), {1});
  }
  x.set(1, lengths);

  const Normalised norm = normalise(total, {2}, x.node().real("epsilon", kDefaultEpsilon), false);
  return norm.values * row_vector(real(5, x[5]), total, "gamma") +
         row_vector(real(6, x[6]), total, "beta");
}

}  // namespace

Operators fused_norms_operators() {
  return {
      // ORT registers this one in the default domain.
      {"SimplifiedLayerNormalization",
       simplified_layer_normalization,
       {"axis", "epsilon", "stash_type"}},
      with_counts(
          5, 4,
          {"com.microsoft.SkipLayerNormalization", skip_layer_normalization<false>, {"epsilon"}}),
      with_counts(4, 4,
                  {"com.microsoft.SkipSimplifiedLayerNormalization",
                   skip_layer_normalization<true>,
                   {"epsilon"}}),
      // mask_index_type only tells shape inference whether the second output is there.
      with_counts(9, 3,
                  {"com.microsoft.EmbedLayerNormalization",
                   embed_layer_normalization<false>,
                   {"epsilon", "mask_index_type"}}),
      with_counts(
          18, 2,
          {"com.microsoft.QEmbedLayerNormalization", embed_layer_normalization<true>, {"epsilon"}}),
  };
}

}  // namespace strobe::onnx

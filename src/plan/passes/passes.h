#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

// Passes over the graph that any back end may list. Each is in the file of its name.
namespace strobe::plan {

// Offers the device each contraction of dequantised operands as one of their codes, unless a
// matmul's quantised weights differ within its batch. Whatever it declines, and every other
// Dequantize and Unpack, becomes arithmetic. No other pass here takes those.
using TakesQuantized = std::function<bool(ir::Tensor contraction)>;
// A contraction `allows_bytes` only if its model does, and the device will round for such codes.
using RoundsToBytes = std::function<bool(DType codes, int64_t block)>;
void absorb_quantization(ir::Graph& graph, const TakesQuantized& takes,
                         const RoundsToBytes& rounds = {});

// Whether it is a matmul of floats by codes that are unpacked column by column, in whole blocks of
// a power of two from 16 up. Scales and zeros are [columns, blocks] and of the result's type. Codes
// are floats, with no zeros, or unsigned, and then with no zeros the middle code is zero.
bool has_blocked_weights(ir::Tensor contraction);

// Leaves contractions and attention only in these types. Halves are widened if that suffices; any
// other type becomes a product and a sum, which every device can run.
void legalize(ir::Graph& graph, const std::vector<DType>& types);

// Brings the scales, biases and residual that follow a contraction into the order of an
// ir::LinearHead, with one of each. The vectors that this multiplies and adds are left to fold.
void gather_linear_heads(ir::Graph& graph);

// What a device is told of a contraction and the maps that follow it.
struct EpilogueForm {
  const ir::Graph& graph;
  const ir::Value& contraction;
  const ir::Epilogue& epilogue;
  DType result;
  bool is_stored_anyway;  // If not, a later kernel could compute these maps as it goes.
};
using TakesEpilogue = std::function<bool(const EpilogueForm&)>;

// Moves the maps that follow each contraction into its epilogue, as far as the device takes them.
// The rest stay, and become the next kernel. If it `reads_codes`, an epilogue dequantises a
// residual of bytes itself.
void absorb_epilogues(ir::Graph& graph, const TakesEpilogue& takes, bool reads_codes = false);

struct Halving {
  DType half;
  // A device that lacks the type keeps floats, which are rounded at the same places.
  bool has_type;
  // If set, the contractions and attentions that it declines stay as they are.
  std::function<bool(const ir::Graph&, const ir::Value&)> takes;
  // Whether an epilogue's scalars and vectors stay floats, and a residual stream too.
  bool spares_sums = false;
  // Whether grouped convolutions are halved however short their sums, to spare casts around them.
  bool includes_groups = false;
};

// Gives contractions and attention of floats operands and results in halves. The casts lie where
// their neighbours' kernels take them in, and those of weights are left to fold.
void lower_precision(ir::Graph& graph, const Halving& how);

// What a device is told of an attention, to say whether it wants it as one step.
struct AttentionForm {
  DType type;  // F16, BF16 or F32.
  ir::Size rows, depth, value_depth;
  ir::Size scores;  // Of all its rows and heads.
  bool decodes = false;
};
using TakesAttention = std::function<bool(const AttentionForm&)>;

// Spells in plain primitives each Attention of an operator that the device declines.
void expand_attention(ir::Graph& graph, const TakesAttention& takes);

// Makes an Attention of each matmul, softmax and matmul that the device takes so. Scales must be
// literals already. Of the others, it moves the scales of queries and keys into the softmax.
void fuse_attention(ir::Graph& graph, const TakesAttention& takes);

// Computes each Attention's bias at the smallest shape that it can, once for all the layers that
// share it. A causal mask becomes the band, and leaves at most two numbers for each key.
void structure_masks(ir::Graph& graph);

// Computes a graph that has static sizes, no input and one output.
using Folder = std::function<ir::WeightPtr(const ir::Graph&)>;

// Replaces what depends on constants alone by its result.
void fold_constants(ir::Graph& graph, const Folder& fold);

}  // namespace strobe::plan

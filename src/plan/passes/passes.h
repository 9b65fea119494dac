#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

// Passes from graph to graph. Each is in the file of its name.
namespace strobe::plan {

// What a device is told of an attention, to say whether it wants it as one step.
struct AttentionForm {
  DType type;  // F16, BF16 or F32.
  ir::Size rows, keys, depth, value_depth;
  bool has_bias;
  bool hides;  // Whether ir::Attention::hidden is given.
};

using MostRows = std::function<int64_t(const ir::QuantizedMatMul&, DType)>;

// What planning needs to know of a device.
struct DeviceTraits {
  // The types in which it runs MatMulCall, ConvCall and QuantizedMatMul.
  std::vector<DType> library_types;
  // Whether a launch costs enough to be worth joining weights.
  bool merges_siblings = false;
  // Whether a Scatter that may repeat a position needs the order of its positions.
  bool sorts_scatters = false;
  // If given, a QuantizedMatMul with more rows than this is better left to the library.
  MostRows most_quantized_rows;
  // Whether its matmuls and convolutions are NVIDIA's: see suit_libraries and rows_to_pad.
  bool has_vendor_libraries = false;
  // Whether it runs a LoopCall of small steps as one launch.
  bool chains_small_steps = false;
  // Whether it runs this as an AttentionCall. If empty, it runs none.
  std::function<bool(const AttentionForm&)> fuses_attention;
};

// Leaves matmuls only in the library's types. Halves are widened if that suffices; any other
// type becomes a product and a sum, which every device can run. Sorts scatters if need be.
ir::Graph legalize(const ir::Graph& graph, const DeviceTraits& device);

// Moves a following scale, bias, residual and clamp into each MatMul and Conv.
ir::Graph absorb_epilogues(const ir::Graph& graph);

// Makes an Attention of each matmul, softmax and matmul that the device wants so. Scales must be
// literals already. Of the others, it moves the scales of queries and keys into the softmax.
ir::Graph fuse_attention(ir::Graph graph, const DeviceTraits& device);

// Gives to kernels what cuBLASLt and cuDNN cannot do in one call, so that it fuses with its
// neighbours: depthwise convolutions, clamps other than ReLU, scales, the preparing of filters that
// are not constant, and the joining of batch axes. The order of constant filters is left to fold.
ir::Graph suit_libraries(const ir::Graph& graph);

// Reorders the columns of a linear layer whose readers each take every n-th, as from interleaved
// queries, keys and values, so that each gets adjacent ones. The weights' order is left to fold.
ir::Graph separate_columns(const ir::Graph& graph);

// Makes one matmul of those that multiply the same input by different weights, as the query, key
// and value of attention do. The weights must be constants already; their join is left to fold.
ir::Graph merge_siblings(const ir::Graph& graph);

// Turns a QuantizedMatMul of more than `most_rows` into MatMuls, each by some columns that are
// dequantised into a temporary just before. Nothing may be folded afterwards.
ir::Graph dequantize_tall_matmuls(const ir::Graph& graph, const MostRows& most_rows);

// Computes a graph that has static sizes, no input and one output.
using Folder = std::function<ir::WeightPtr(const ir::Graph&)>;

// Replaces what depends on constants alone by its result.
ir::Graph fold_constants(const ir::Graph& graph, const Folder& fold);

}  // namespace strobe::plan

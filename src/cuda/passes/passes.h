#pragma once

#include "plan/planner.h"

namespace strobe::cuda {

plan::Passes gpu_passes(const plan::Settings& settings, int architecture, bool use_tf32);

// The passes that only a GPU has. Each is in the file of its name.

// Gives each Scatter that may repeat a position the order of its positions.
void sort_scatters(ir::Graph& graph);

// Gives to kernels what cuBLASLt and cuDNN cannot do in one call, so that it fuses with its
// neighbours: depthwise convolutions, the preparing of filters that are not constant, and the
// joining of batch axes. The order of constant filters is left to fold.
void suit_libraries(ir::Graph& graph);

// As plan::TakesEpilogue: a bias, a residual and a ReLU, and a scale that can go into filters. Our
// kernels for quantised weights have only a bias.
bool libraries_take(const ir::Value& contraction, const ir::Epilogue& epilogue, DType result);

// Reorders the columns of a linear layer whose readers each take every n-th, as from interleaved
// queries, keys and values, so that each gets adjacent ones. The weights' order is left to fold.
void separate_columns(ir::Graph& graph);

// Makes one matmul of those that multiply the same input by different weights, as the query, key
// and value of attention do. The weights must be constants already; their join is left to fold.
void merge_siblings(ir::Graph& graph);

// Turns a matmul of many rows by blocked weights into plain ones, each by some columns that are
// dequantised into a temporary just before. Nothing may be folded afterwards.
void dequantize_tall_matmuls(ir::Graph& graph, int architecture);

}  // namespace strobe::cuda

#pragma once

#include "cuda/codegen/launch.h"
#include "plan/planner.h"
#include "runtime/options.h"

namespace strobe::cuda {

plan::Passes gpu_passes(const plan::Settings& settings, Card card, const runtime::Options& options);

// The passes that only a GPU has. Each is in the file of its name, or of the one before it.

// Turns each Compact into a scan and a scatter.
void expand_compactions(ir::Graph& graph);

// Gives each Scatter that may repeat a position the order of its positions.
void sort_scatters(ir::Graph& graph);

// Gives to kernels what cuBLASLt and cuDNN cannot do in one call, so that it fuses with its
// neighbours: depthwise convolutions, the preparing of filters that are not constant, and the
// joining of batch axes. The order of constant filters is left to fold.
void suit_libraries(ir::Graph& graph);

// As plan::TakesEpilogue: a bias, a residual and a ReLU, and a scale that can go into filters. Our
// kernels for quantised weights have only a bias. Our convolution for tensor cores has any maps,
// and is given those that would otherwise be a kernel of their own.
bool takes_epilogue(const plan::EpilogueForm& form, Card card);

// As plan::TakesQuantized: whether both operands are codes of 8 bits that tensor cores take.
bool has_byte_operands(ir::Tensor contraction, Card card);

// Turns those into contractions of signed bytes or 8-bit floats, as the libraries have them. Zero
// points and scales become arithmetic, which joins the kernel that follows.
void multiply_bytes(ir::Graph& graph);

// Has such a matmul's right side lie column by column, as cuBLASLt needs. Weights are left to fold.
void lay_out_bytes(ir::Graph& graph);

// Gives Experts with many rows the order of their choices, so that rows share what is read.
void sort_experts(ir::Graph& graph);

// Starts the plan with the kernels that reduce inputs of changing size to results of a fixed one,
// as a decoder does to its mask. The steps that a new length leaves as they were are then one
// graph.
void hoist_summaries(plan::Plan& plan);

// Reorders the columns of a linear layer whose readers each take every n-th, as from interleaved
// queries, keys and values, so that each gets adjacent ones. The weights' order is left to fold.
void separate_columns(ir::Graph& graph);

// Makes one matmul of those that multiply the same input by different weights, as the query, key
// and value of attention do. The weights must be constants already; their join is left to fold.
void merge_siblings(ir::Graph& graph);

// Turns a matmul of many rows by blocked weights into plain ones, each by some columns that are
// dequantised into a temporary just before. Nothing may be folded afterwards.
void dequantize_tall_matmuls(ir::Graph& graph, Card card);

}  // namespace strobe::cuda

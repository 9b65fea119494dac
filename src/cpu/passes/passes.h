#pragma once

#include "cpu/microkernels.h"
#include "plan/planner.h"

namespace strobe::cpu {

plan::Passes cpu_passes(const plan::Settings& settings, const Microkernels& microkernels);

// The others are the CPU device's own passes, and its answers to those of plan/passes.

// Where bytes are dequantised, only moved, and quantised as they were, moves the bytes instead.
void move_codes(ir::Graph& graph);

// Whether a contraction of codes has bytes on both sides, and a shape that suits their
// microkernels.
bool has_byte_operands(ir::Tensor contraction);
// Leaves each of those with sums of i32, which maps then scale. Its right side's zero points become
// one code, or an i32 for each channel.
void multiply_bytes(ir::Graph& graph);

// Where a whole tensor's minimum and maximum are both needed, as to quantise it, lets its maker
// find them: a kernel those of each row, and another step once attach_ranges has run.
void split_ranges(ir::Graph& graph);

// A transposed convolution is often a convolution and then a shuffle of channels into pixels. This
// does the maps after it first, where they can be an epilogue.
void map_before_shuffles(ir::Graph& graph);

// Gives a contraction of floats the weights, or their scales, in the 16 bits that it would have
// read widened.
void keep_half_weights(ir::Graph& graph);

// Whether a contraction or an attention has a shape that suits the microkernels for bfloat16.
bool suits_bfloat16(const ir::Graph& graph, const ir::Value& value);

// A kernel that follows a scalar's reduction has all its axes as reduced ones, even if that has
// stayed outside it. Those cannot be cut into boxes, so this makes them parallel again.
void free_unreduced_axes(plan::Plan& plan);

// Makes a contraction or an attention find the minimum and maximum of its results, which two
// kernels did after it. They become its tail.
void attach_ranges(plan::Plan& plan);

// Makes one step of each run of convolutions that should be faster in strips.
void join_convs_in_strips(plan::Plan& plan);

}  // namespace strobe::cpu

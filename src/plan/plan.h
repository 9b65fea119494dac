#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

// A plan says what a device must do for one family of shapes. It names memory only by buffer, so
// it is the same for every device, and it never changes once made.
namespace strobe::plan {

using ir::Access;
using ir::Affine;
using ir::Bound;
using ir::Choose;
using ir::Epilogue;
using ir::IndexMap;
using ir::Instruction;
using ir::kAbsent;
using ir::Load;
using ir::Lookup;
using ir::Reduction;
using ir::Shape;
using ir::Size;
using ir::ValueId;

// Temporaries start on multiples of this in the arena, which suits any vector or library.
inline constexpr int64_t kArenaAlignment = 256;
// The slices that a loop moves along start on multiples of this, as a device's buffers must.
inline constexpr int64_t kSliceAlignment = 16;

// A cursor has no memory of its own: see LoopCall.
struct Buffer {
  enum class Kind : uint8_t { Input, Output, Weight, Temporary, Cursor };
  Kind kind;
  DType type;
  Size elements;
  int index = kAbsent;   // Which input or output.
  ir::WeightPtr weight;  // Of a weight.
  Size arena_offset;     // Of a temporary, in bytes.
  // A buffer whose memory this one may take over: a caller can then update a cache in place.
  int may_replace = kAbsent;
  Shape shape;  // For the profiler.
};

struct Store {
  Access access;
  int instruction;
  bool per_row = true;
};

// A scalar body over parallel axes and then reduced axes, outermost first. No extent is 0 or 1.
struct Kernel {
  Shape extents;
  int parallel_rank = 0;
  ir::Body body;
  std::vector<Store> stores;

  bool is_per_row(const Affine& affine) const;
};

// An ir::Quantization in memory. The operand's address counts codes, of which a byte may hold
// several. The scale and the zero are row-major.
struct Quantization {
  DType codes;
  std::optional<Access> scale, zero;
  int64_t zero_code, block;
  bool allows_bytes = false;
};

// What a matmul and a convolution share.
struct Contraction {
  DType accumulator;
  std::array<std::optional<Quantization>, 2> quantized;
  Epilogue epilogue;

  // Those of operand 1, which must be codes.
  const Quantization& quantized_weights() const;
  // All that it reads but the two operands.
  std::vector<Access> parameters() const;
};

// A batch of matrices. The access runs over the batch axes.
struct Matrix {
  Access start;
  Size row_stride;
  Size column_stride;
};

// The columns of `a` and `out` are adjacent in memory; so are the rows or the columns of `b`.
// With quantised weights there is no batch, and all is dense and starts its buffer.
struct MatMulCall : Contraction {
  Shape batch;
  Size rows, columns, depth;
  Matrix a, b, out;
};

// Shapes are in ONNX's order. Input and output are dense and channels-last; filters lie anyhow.
struct ConvCall : Contraction {
  Shape input_shape, filter_shape, output_shape;
  Access input, filters, out;
  std::vector<ir::Window> windows;
  int64_t groups = 1;
  bool exact = false;
};

// A row-major tensor. One that is empty has no buffer.
struct Operand {
  int buffer = kAbsent;
  Size offset;
  // Along axis 0. Only an Append's new rows may have gaps there.
  Size stride;
  Shape shape;
};

struct RoutineCall {
  ir::Routine routine;
  std::vector<Operand> operands;
  Operand result;
  // The node to name when an operand is out of range.
  std::string blame;
  Operand part;  // Its second result, if it has one.
};

// `q` is rows by depth, `k` depth by keys, `v` keys by value depth, the bias rows by keys, and the
// starts 1 by 1. All but `k` have adjacent columns; `k` has adjacent rows or columns. Any other
// stride of an operand may be 0. Unless it decodes, there are at least two keys.
struct AttentionCall : ir::Attention {
  Shape batch;
  Size rows, keys, depth, value_depth;
  Matrix q, k, v, out;
  std::optional<Matrix> bias, starts;
  // If it decodes, the two whose results are `k` and `v`. The batch is then [sequences, heads], and
  // `q` and `out` are dense, except that `q` may have gaps between its sequences.
  std::vector<RoutineCall> appends;
  std::optional<Access> sinks;
};

// A buffer that is, in each trip of a loop, another slice along axis 0 of `along`.
struct Cursor {
  int buffer;
  Access along;
  // If given, the cursor is this buffer in the first trip, and then stays one trip behind.
  int start = kAbsent;
};

struct Step;

// The body's steps, none of them a loop, once for each slice: from the last if `reverse`.
struct LoopCall {
  Size trips;
  bool reverse;
  std::vector<Cursor> cursors;
  std::vector<Step> body;
  // Whether it has one trip, in which a matmul of any size is followed by small kernels.
  bool has_tail = false;
  // Whether it has one trip, in which each convolution feeds only the next, a few lines at a time.
  // What passes between them are cursors that the device places.
  bool in_strips = false;
};

// One launch. Time is measured for steps, and each step knows its nodes.
struct Step {
  std::variant<Kernel, MatMulCall, ConvCall, AttentionCall, RoutineCall, LoopCall> work;
  // The kind of work and its chief node, such as "conv /stem/Conv".
  std::string name;
  ir::Origins origins;
  Size flops;
  // The least traffic possible: all that is read and written, once each.
  Size bytes;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Shape> output_shapes;
  Size arena_bytes;
  ir::NodeLabels nodes;
};

// The buffers that a step reads or writes, perhaps with repeats.
std::vector<int> buffers_of(const Step& step);

// Those of them that it writes.
std::vector<int> results_of(const Step& step);

// Its work if that is a routine, or those that its work includes.
std::span<const RoutineCall> routines_of(const Step& step);

// The steps of its body if it is a loop, and otherwise the step itself.
std::span<const Step> leaves_of(const Step& step);

}  // namespace strobe::plan

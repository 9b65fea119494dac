#pragma once

#include <array>
#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/epilogue.h"
#include "ir/routine.h"
#include "ir/weight.h"

// The primitives that every operator is lowered to. Values have shapes but no layout.
namespace strobe::ir {

using ValueId = int;

struct Input {
  int index;
};

struct Constant {
  WeightPtr weight;
};

// result[i] = source[map(i)]. On the `checked` axes of the source the index may be out of range;
// the result is then operand 1, which has the result's shape.
struct View {
  IndexMap map;
  std::vector<int> checked;
};

// The part of a reshape that no index map can express: result axis i joins counts[i] source axes.
struct Merge {
  std::vector<int> counts;
};

// Combines `axes` by Add, Mul, Min or Max, leaving them with extent 1.
struct Reduce {
  ScalarOp op;
  std::vector<int> axes;
};

// A view whose index on the source's axes[k] is the i64 operand 1 + k, which has the result's
// shape. Negative indices count from the end; one out of range fails the Run.
struct Gather {
  IndexMap map;
  std::vector<int> axes;
};

// The bytes of its operand, in row-major order, as the codes of 2, 4 or 8 bits that they hold from
// the low bits up, unless the type starts_high. Some may be left over. Floats of 8 bits are their
// own bytes.
struct Unpack {};

// (codes - zero) * scale in f32, or with no scale codes - zero, which for integers is an i32. The
// zero and the scale broadcast to the codes, except that `block` codes along `axis` share one.
struct Dequantize {
  enum Operand : uint8_t { Codes, Zero, Scale };
  int axis = 0;
  int64_t block = 0;  // 0 if there are no blocks.
  // Whether the model lets a contraction with it round its other operand to bytes, block by block.
  bool allows_bytes = false;
};

// Makes an operand of a contraction the codes of a Dequantize. The scale and the zero are positions
// among the operands. Each is a scalar or, for operand 1, [channels] or [channels, blocks].
struct Quantization {
  int scale = kAbsent;
  int zero = kAbsent;
  int64_t zero_code = 0;  // Stands for an absent zero.
  int64_t block = 0;      // Along the depth.
  bool allows_bytes = false;
};

// Sums of the products of operands 0 and 1. Any further operands are those that its parts name.
struct Contraction {
  // I32 means that codes are multiplied as integers, and their sums are then scaled.
  DType accumulator;
  Epilogue epilogue;
  std::array<std::optional<Quantization>, 2> quantized;
};

// [batch..., m, k] times [batch..., k, n]. The channels are n.
struct MatMul : Contraction {};

// How a sliding window moves along one axis.
struct Window {
  int64_t stride = 1;
  int64_t dilation = 1;
  Size pad_before;
};

// [batch, in, space...] by the filters [out, in / groups, taps...], padded with zeros.
struct Conv : Contraction {
  std::vector<Window> windows;
  int64_t groups = 1;
  // Rules out algorithms that round sums of small integers, as Winograd's and Fourier's do.
  bool exact = false;
};

// A score this low weighs exactly nothing beside any that is not. The lowest float is, with which
// exporters hide keys.
inline constexpr float kFaintScore = -1e37F;
inline constexpr double kNoScore = -std::numeric_limits<double>::infinity();

// softmax(cap(scale * q k) + bias) v, of q [batch..., rows, depth], k [batch..., depth, keys] and
// v [batch..., keys, value depth]. On the last batch axis k and v may have fewer heads, of which
// each then serves a run of q's.
//
// The bias is [batch..., rows, keys] in the arithmetic type, and the starts are i32 [batch..., 1,
// 1]. Either may be empty, and any extent but that of the keys may be 1.
struct Attention {
  enum Operand : uint8_t { Query, Keys, Values, Bias, Starts, Sinks };
  // What becomes of a row whose softmax is NaN, as it is if all its scores are minus infinity.
  enum class NanRows : uint8_t { Kept, ZeroedIfEmpty, Zeroed };

  double scale = 1;
  float softcap = 0;  // 0 for none.
  // The band: row i sees the keys from i + start + lowest to i + start + highest.
  std::optional<Size> lowest, highest;
  // Whether keys beyond the band still count. The bias then has two rows, of which the first is for
  // the keys in the band, and the second for those beyond it.
  bool counts_beyond = false;
  // If given, this is the score wherever the bias is minus infinity, even if q k is NaN there.
  std::optional<float> hidden;
  NanRows nan_rows = NanRows::Kept;
  // Whether k and v are Appends at the starts, and may hold anything after the last row's band.
  // With one row and no bias they are whole, and a device does all three in one step: it decodes.
  // Only then may k and v be codes (see numbers_in_cache), may the starts be those of a cache that
  // slides by the band's width, and may there be sinks: for each head, an f32 score with no value.
  bool has_cache = false;
  bool slides = false;
};

struct Graph;

// Runs `body` for each slice along axis 0 of some sequences. The operands, and the body's inputs,
// are the states, then the sequences, then tensors that every trip sees whole. The body's outputs
// are the next states. The result stacks the first state's values; parts stack the others'.
struct Recurrent {
  std::shared_ptr<const Graph> body;
  int sequences;
  bool reverse;
};

// A further result of a Recurrent or a routine, which precedes it with only other parts between.
struct Part {
  int index;
};

using Primitive =
    std::variant<Input, Constant, Literal, Iota, View, Merge, Map, Check, Reduce, Gather, Unpack,
                 Dequantize, MatMul, Conv, Attention, Routine, Recurrent, Part>;

// The ONNX nodes that something came from, as ascending indices into Graph::nodes.
using Origins = std::vector<int>;
void unite(Origins& origins, const Origins& more);

struct Value {
  Primitive primitive;
  std::vector<ValueId> operands;
  DType type;
  Shape shape;
  Origins origins;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&primitive);
  }
  bool is_empty() const { return element_count(shape).is(0); }
  int rank() const { return static_cast<int>(shape.size()); }
  bool is_map(ScalarOp op) const { return as<Map>() && as<Map>()->op == op; }
  // A view that never leaves its source, and so is only another way to address it.
  const View* plain_view() const;
  // Of a literal. An integer beyond 2^53 is rounded.
  std::optional<double> number() const;
  const Contraction* contraction() const;
  // Null unless it is a contraction whose operand 1 is codes.
  const Quantization* quantized_weights() const;
  // Of a contraction.
  int channel_axis() const { return as<Conv>() ? 1 : rank() - 1; }
};

struct NodeLabel {
  std::string name;
  std::string op;
  bool is_skipped = false;  // It is in a branch that is not taken.
};
using NodeLabels = std::shared_ptr<const std::vector<NodeLabel>>;

struct Output {
  ValueId value;
  // Who pays for the copy, if the value cannot be produced in place.
  Origins origins;
};

// Operands precede their users. Extents of 0 and 1 are static, and only a Literal is ever empty.
struct Graph {
  std::deque<Value> values;
  std::vector<Output> outputs;
  NodeLabels nodes;

  int size() const { return static_cast<int>(values.size()); }
  const Value& operator[](ValueId id) const { return values[id]; }
};

// See Attention::has_cache.
bool decodes(const Graph& graph, const Value& attention);

// How often each value is an output or an operand of a live value. Dead values count 0.
std::vector<int> count_uses(const Graph& graph);

}  // namespace strobe::ir

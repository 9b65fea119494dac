#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/affine.h"
#include "ir/routine.h"
#include "ir/weight.h"

// The primitives that every operator is lowered to. Values have shapes but no layout.
namespace strobe::ir {

using ValueId = int;
inline constexpr int kAbsent = -1;

struct Input {
  int index;
};

struct Constant {
  WeightPtr weight;
};

// One scalar in every element.
struct Literal {
  Scalar value;
};

// An i64 computed from each element's index.
struct Iota {
  Affine index;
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

// Element-wise. Every operand has the result's shape.
struct Map {
  ScalarOp op;
  // Of a cast to a half: whether a kernel must round even if it goes on computing in float.
  bool rounds = true;
  // Whether it, and what follows from it, may be computed while planning.
  bool folds = true;
};

// Its i64 operand, whose elements must be from `low` to `high`. One that is not fails the Run, and
// stands as `low` until then.
struct Check {
  Size low, high;
  std::string what;  // The message's name for an element.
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

// What a library call does to a result before storing it:
// clamp(result * scale + bias + addend, low, high). The first three are positions among the
// operands. Scale and bias are vectors over the channels; the addend has the result's shape.
struct Epilogue {
  int scale = kAbsent;
  int bias = kAbsent;
  int addend = kAbsent;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool clamps() const { return low != Epilogue{}.low || high != Epilogue{}.high; }
};

// [batch..., m, k] times [batch..., k, n]. The channels are n.
struct MatMul {
  Epilogue epilogue;
};

// How a sliding window moves along one axis.
struct Window {
  int64_t stride = 1;
  int64_t dilation = 1;
  Size pad_before;
};

// [batch, in, space...] by the filters [out, in / groups, taps...], padded with zeros.
struct Conv {
  std::vector<Window> windows;
  int64_t groups = 1;
  Epilogue epilogue;
  // Rules out algorithms that round sums of small integers, as Winograd's and Fourier's do.
  bool exact = false;
};

// softmax(scale * q k + bias) v, of q [batch..., rows, depth], k [batch..., depth, keys] and
// v [batch..., keys, value depth]. The bias, if there is one, is f32 [batch..., rows, keys], except
// that any extent but the last may be 1. Only a rewrite makes one, for a device that asks.
struct Attention {
  enum Operand : uint8_t { Query, Keys, Values, Bias };
  float scale;  // Positive and finite.
  // If given, this is the score wherever the bias is minus infinity, even if q k is NaN there.
  std::optional<float> hidden;
  // Whether a row whose scores are all minus infinity gives zeros, and not NaN.
  bool zeroes_empty_rows = false;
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

// A further result of its operand, which precedes it with only other parts between them.
struct Part {
  int index;
};

using Primitive = std::variant<Input, Constant, Literal, Iota, View, Merge, Map, Check, Reduce,
                               Gather, MatMul, Conv, Attention, Routine, Recurrent, Part>;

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
  int rank() const { return static_cast<int>(shape.size()); }
  // A view that never leaves its source, and so is only another way to address it.
  const View* plain_view() const;
  const Epilogue* epilogue() const;
};

struct NodeLabel {
  std::string name;
  std::string op;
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

// How often each value is an output or an operand of a live value. Dead values count 0.
std::vector<int> count_uses(const Graph& graph);

}  // namespace strobe::ir

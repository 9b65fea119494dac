#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/size_evaluator.h"
#include "onnx/operator.h"

namespace strobe::onnx {

using ir::Affine;
using ir::IndexMap;
using ir::ScalarOp;
using ir::Shape;
using ir::Size;
using ir::Tensor;

// The tensors of each value that is a sequence. As a tensor, such a value is its length.
using Sequences = std::map<int, std::vector<Tensor>>;

// One node while it is lowered: its inputs as tensors, and where its outputs go.
class Call {
 public:
  Call(const Model& model, const Node& node, ir::Builder& builder, ir::SizeEvaluator& sizes,
       std::vector<std::optional<Tensor>>& tensors, Sequences* sequences = nullptr,
       std::optional<Tensor> key = {})
      : model_(model),
        node_(node),
        builder_(builder),
        sizes_(sizes),
        tensors_(tensors),
        sequences_(sequences),
        key_(key) {}

  const Node& node() const { return node_; }
  ir::Builder& builder() const { return builder_; }

  bool has(int input) const { return node_.input(input) != kAbsent; }
  Tensor operator[](int input) const;
  std::vector<Tensor> inputs() const;

  // The contents of an input that the operator lists in `reads`.
  const std::vector<Size>& sizes(int input) const;
  // The same for an input with one element.
  Size size(int input) const;
  // Integers that are an attribute in older opsets and an input in newer ones. Empty if absent.
  std::vector<Size> sizes(std::string_view attribute, int input = kAbsent) const;
  // The contents of an input in `reads`, of any type. The plan holds for these values only.
  std::vector<double> reals(int input) const;
  double real(int input) const;
  // Its one element, if that is a whole number. The plan also holds for others.
  std::optional<Size> whole_number(int input) const { return sizes_.whole_number((*this)[input]); }

  const std::vector<Tensor>& sequence(int input) const;
  // Makes output 0 this sequence, and gives what the lowering must return.
  Tensor set_sequence(std::vector<Tensor> tensors);
  // For an operator that `draws`: a u64 scalar that differs in each Run.
  Tensor key() const;

  bool has_output(int output) const { return node_.output(output) != kAbsent; }
  DType output_type(int output = 0) const;
  // Does nothing if the model leaves the output out.
  void set(int output, Tensor tensor);

 private:
  const Model& model_;
  const Node& node_;
  ir::Builder& builder_;
  ir::SizeEvaluator& sizes_;
  std::vector<std::optional<Tensor>>& tensors_;
  Sequences* sequences_;
  std::optional<Tensor> key_;
};

// An axis that may count from the end, checked and made non-negative.
int normal_axis(int64_t axis, int rank);
// The same for a list, which must not repeat an axis.
std::vector<int> normal_axes(const std::vector<Size>& axes, int rank);
// The same for a set, in which ORT lets an axis repeat.
std::vector<int> distinct_axes(const std::vector<Size>& axes, int rank);

// Throws unless the rank is from `least` to `most`. `what` names the input.
void require_rank(Tensor x, std::string_view what, int least, int most);

// Halves as floats and integers as doubles: for formulas that have no integer form.
Tensor as_real(Tensor x);

}  // namespace strobe::onnx

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::ir {
class Tensor;
}

namespace strobe::onnx {

class Call;

// The newest ai.onnx opset that the lowerings have been checked against.
inline constexpr int kNewestOpset = 29;

inline constexpr int kAnyCount = 1 << 30;

// When the planner can know a node's result without the device.
enum class Folds : uint8_t {
  Never,
  // If it knows the inputs and all types are integers. The lowering may use only what
  // ir::SizeEvaluator understands.
  Integers,
  // The result depends only on the input's shape.
  Always,
};

// All that Strobe knows of one operator, in every opset.
struct Operator {
  // With its domain, unless that is ai.onnx: "Relu", "com.microsoft.FastGelu".
  std::string_view name;
  // Returns the first output. Every output is then cast to the type that the model declares.
  ir::Tensor (*lower)(Call&);
  // A node with any other attribute is declined.
  std::vector<std::string_view> attributes;
  // The inputs whose contents the lowering reads while planning, as those that decide a shape.
  std::vector<int> reads;
  Folds folds = Folds::Never;
  // A further reason to decline the node, as "cause; what the user can do", or "". A claim is a
  // promise for every shape.
  std::string (*refuse)(const Model&, const Node&) = nullptr;
  // What `refuse` declines, for the documentation: "training mode".
  std::string_view declines;
  // A node that uses an input or output past these counts is declined. Outside ai.onnx they must
  // be given, because ORT adds inputs to its own operators without changing their version.
  int inputs = kAnyCount;
  int outputs = kAnyCount;
  // The inputs that may be constants of 4 bits.
  std::vector<int> packed;
  // Set if a result's shape depends on the inputs' contents. It runs first, as a stage of its own,
  // and gives two i64 tensors, a count and a table, which `lower` gets as the node's last two
  // inputs.
  ir::Tensor (*measure)(Call&) = nullptr;
  // Whether it draws random numbers, for which each Run gives it a new key.
  bool draws = false;
  // Whether it may read and make values that have an `inner_type`.
  bool has_inner_values = false;
};

// Each file NAME.cpp in ops/ defines `Operators NAME_operators()`, which the build finds.
using Operators = std::vector<Operator>;

// Every operator that Strobe lowers, by name.
const std::map<std::string_view, Operator>& all_operators();

// That of a node that `chooses`.
const Operator& choice_operator();

// Null if Strobe lacks the node's operator.
const Operator* find_operator(const Node& node);

// For `refuse`: a reason unless the text attribute is absent or one of the `known`.
std::string unless_one_of(const Node& node, std::string_view attribute,
                          const std::vector<std::string_view>& known);

// Why Strobe cannot run the node, or "" if it can.
std::string refusal(const Model& model, const Node& node);

}  // namespace strobe::onnx

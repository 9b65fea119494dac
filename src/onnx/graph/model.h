#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

// A snapshot of an ONNX graph that owns all it refers to. ORT's graphs die when Compile returns.
namespace strobe::onnx {

using ir::kAbsent;

// Kinds that no supported operator takes, such as graphs, are std::monostate.
using Attribute = std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, ir::WeightPtr>;

struct Value {
  std::string name;
  // Empty unless it is a tensor of a type that Strobe has.
  std::optional<DType> type;
  bool is_constant = false;
  // The contents of a constant. A snapshot taken only for claiming holds just the scalars.
  ir::WeightPtr weight;
  // Empty if the rank is unknown; -1 for an unknown extent. Only a constant's can be relied on.
  std::optional<std::vector<int64_t>> dims;
  // Known only for the inputs of a graph or partition. An axis with no name has "".
  std::vector<std::string> axis_names;
  // Set instead of `type` for a value that must stay inside one partition: a sequence, or a tensor
  // of 4-bit integers that is not a constant.
  std::optional<DType> inner_type;
  bool is_sequence = false;

  // Only a constant can be. Its weight is then the vector of U8 that an ir::Unpack takes.
  bool is_packed() const { return type && bit_width(*type) < 8; }
};

struct Node {
  std::string name;
  std::string domain;
  std::string op;
  // The opset in which this form of the operator appeared.
  int version = 0;
  // Indices into Model::values, or kAbsent.
  std::vector<int> inputs;
  std::vector<int> outputs;
  // Outer values that the node's subgraphs use.
  std::vector<int> captures;
  std::map<std::string, Attribute, std::less<>> attributes;
  // The node stands for its operator's `measure`.
  bool measures = false;
  // An If whose branches are among its model's nodes. Its inputs are its condition, the results of
  // the first branch, and those of the second.
  bool chooses = false;
  // Of a node in such a branch: it runs if each of these values, outermost first, is as said.
  std::vector<std::pair<int, bool>> conditions;
  // The provider that ORT asked earlier and that has taken the node, if there is one.
  std::string owner;

  int input(size_t position) const { return position < inputs.size() ? inputs[position] : kAbsent; }
  int output(size_t position) const {
    return position < outputs.size() ? outputs[position] : kAbsent;
  }
  // All the values that it reads, captures too.
  std::vector<int> operands() const {
    std::vector<int> values = inputs;
    values.insert(values.end(), captures.begin(), captures.end());
    std::erase(values, kAbsent);
    return values;
  }

  // The outputs that are not left out.
  std::vector<int> results() const {
    std::vector<int> values = outputs;
    std::erase(values, kAbsent);
    return values;
  }

  template <typename T>
  T attribute(std::string_view key, const T& fallback = {}) const {
    const auto found = attributes.find(key);
    const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value != nullptr ? *value : fallback;
  }
  int64_t integer(std::string_view key, int64_t fallback = 0) const {
    return attribute<int64_t>(key, fallback);
  }
  bool flag(std::string_view key, bool fallback = false) const {
    return integer(key, fallback ? 1 : 0) != 0;
  }
  float real(std::string_view key, float fallback) const { return attribute(key, fallback); }
  std::string text(std::string_view key, const std::string& fallback) const {
    return attribute(key, fallback);
  }
  std::vector<int64_t> integers(std::string_view key,
                                const std::vector<int64_t>& fallback = {}) const {
    return attribute(key, fallback);
  }
};

// Nodes are in topological order.
struct Model {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

}  // namespace strobe::onnx

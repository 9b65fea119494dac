#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "onnx/model.h"

namespace strobe::ort {

// Names the nodes that ORT has inlined from a function after the node that called it, as in
// "layer0/proj". ORT shows a provider each graph both before and after inlining.
class CallerNames {
 public:
  // For each showing, in order. `graph` tells the graphs apart, and `parent` is a body's node.
  void learn(const std::string& graph, const std::string& parent, const onnx::Model& model);

  // What to call the node that has this name in ORT.
  std::string name_of(const std::string& node) const;
  void rename(onnx::Model& model) const;

 private:
  struct Producer {
    std::string node, op;
  };
  struct Shown {
    std::unordered_set<std::string> nodes;
    std::unordered_map<std::string, Producer> producers;  // Of the outputs of possible calls.
  };

  void name_inlined(const onnx::Model& model, const Shown& before);

  std::unordered_map<std::string, Shown> graphs_;
  std::unordered_map<std::string, std::string> names_;
  // The node whose body holds each inlined node that is in one.
  std::unordered_map<std::string, std::string> parents_;
};

}  // namespace strobe::ort

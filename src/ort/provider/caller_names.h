#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "onnx/graph/model.h"

namespace strobe::ort {

// Names the nodes that ORT has inlined from a function after the node that called it, as in
// "layer0/proj". ORT shows a provider each graph both before and after inlining.
class CallerNames {
 public:
  // For each showing, in order. `graph` tells the graphs apart, and `parent` is a body's node.
  void learn(const std::string& graph, const std::string& parent, const onnx::Model& model);

  void rename(onnx::Model& model) const;
  // What to call the node that has this name in ORT. A nameless one must be in the main graph.
  std::string name_of(const std::string& node) const;

 private:
  struct Producer {
    std::string key, node, op;
  };
  struct Shown {
    std::unordered_set<std::string> nodes;
    std::unordered_map<std::string, Producer> producers;  // By output.
  };
  struct Inlined {
    std::string name, function;
  };

  void name_inlined(const onnx::Model& model, const Shown& before, bool is_main);
  std::string name_of(const std::string& key, const std::string& node) const;

  std::unordered_map<std::string, Shown> graphs_;
  // Both by a node's key. The second has the node whose body it is in.
  std::unordered_map<std::string, Inlined> inlined_;
  std::unordered_map<std::string, std::string> parents_;
};

}  // namespace strobe::ort

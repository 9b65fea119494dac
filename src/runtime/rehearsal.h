#pragma once

#include <functional>
#include <map>
#include <string>

#include "runtime/size_sets.h"
#include "runtime/stage.h"

namespace strobe::runtime {

// Works out what each stage of a session would get in a Run, with no Run: ORT cannot make one while
// the session is being made. Shapes pass through the stages by lowering them, and past other
// providers' nodes as the model declares them.
class Rehearsal {
 public:
  // An If, Loop or Scan.
  struct Driven {
    std::string op;
    std::vector<std::string> operands, outputs;
    std::map<std::string, std::string> bodies;  // Their paths, by attribute.
  };
  struct Graph {
    std::vector<onnx::Value> inputs;  // Only the main graph's, whose path is "".
    std::vector<std::string> outputs;
    std::vector<Driven> driven;
    std::vector<std::shared_ptr<Stage>> stages;
  };
  using Visit = std::function<void(Stage&, const std::vector<Foreseen>& inputs)>;

  Graph& graph(const std::string& path) { return graphs_[path]; }

  bool has_static_inputs() const;
  // Throws unless they settle every input, and name nothing else.
  void check(const SizeSet& sizes) const;
  // Sizes that the model takes, for when any will do.
  std::optional<SizeSet> guess() const;

  // Visits each stage whose inputs follow from the sizes, and counts the others of the main graph.
  // What a body throws is ignored, since no Run need take that branch.
  int64_t go_through(const SizeSet& sizes, const Visit& visit) const;

 private:
  class Walk;

  std::map<std::string, Graph> graphs_{{"", {}}};
};

}  // namespace strobe::runtime

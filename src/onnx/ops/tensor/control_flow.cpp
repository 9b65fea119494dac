// If, Loop and Scan. ORT drives them, and their bodies are partitions. Only a compiled model has an
// If that is lowered, with a plan for each branch.

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

Tensor choose_branch(Call& x) {
  const int results = static_cast<int>(x.node().outputs.size());
  const int first = x.size(0).pin() != 0 ? 1 : 1 + results;
  for (int output = 1; output < results; ++output) x.set(output, x[first + output]);
  return x[first];
}

}  // namespace

const Operator& choice_operator() {
  static const auto& choice = *new Operator{"If", choose_branch, {}, {0}, Folds::Integers};
  return choice;
}

Operators control_flow_operators() {
  return {
      {"If", nullptr, {"else_branch", "then_branch"}},
      {"Loop", nullptr, {"body"}},
      {.name = "Scan",
       .lower = nullptr,
       .attributes = {"body", "directions", "num_scan_inputs", "scan_input_axes",
                      "scan_input_directions", "scan_output_axes", "scan_output_directions"},
       .refuse = [](const Model&, const Node& node) -> std::string {
         return node.version < 9 ? "ORT lets a plugin run Scan only from opset 9; convert the "
                                   "model to a newer opset"
                                 : "";
       },
       .declines = "opset 8"},
  };
}

}  // namespace strobe::onnx

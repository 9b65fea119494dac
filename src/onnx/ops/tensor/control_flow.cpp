// If, Loop and Scan. They are not lowered: ORT drives them, and their bodies are partitions.

#include "onnx/operator.h"

namespace strobe::onnx {

Operators control_flow_operators() {
  return {
      {"If", nullptr, {"else_branch", "then_branch"}},
      {"Loop", nullptr, {"body"}},
      {.name = "Scan",
       .lower = nullptr,
       .attributes = {"body", "directions", "num_scan_inputs", "scan_input_axes",
                      "scan_input_directions", "scan_output_axes", "scan_output_directions"},
       .refuse = [](const Model&, const Node& node) -> std::string {
         return node.version < 9 ? "ORT lets a plugin run Scan only from opset 9" : "";
       },
       .declines = "opset 8"},
  };
}

}  // namespace strobe::onnx

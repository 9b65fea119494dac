#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::onnx {

// What became of a claimed node.
enum class Fate : uint8_t {
  Step,    // One or more steps do its work.
  View,    // It only changes how another step addresses memory.
  Folded,  // It is computed while planning, from constants and shapes.
  Dead,    // No output depends on it.
};

std::string_view format_as(Fate fate);

// The fate of each node, given the nodes that a plan's steps came from.
std::vector<Fate> fates(const Model& model, const ir::Origins& in_steps);

}  // namespace strobe::onnx

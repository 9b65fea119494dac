#pragma once

#include <string>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::onnx {

// `reasons` has for each node why it is declined, or "". Adds a reason for the nodes of each
// island: connected claimed nodes that do less work than the copies between them and the declined
// ones.
void decline_islands(const Model& model, std::vector<std::string>& reasons);

}  // namespace strobe::onnx

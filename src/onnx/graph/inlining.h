#pragma once

#include <map>

#include "onnx/graph/model.h"

namespace strobe::onnx {

// The model with some of its nodes, by index, replaced by the nodes of partitions. A node's inputs
// and outputs are its partition's, in order; it may have an input more. Throws if they do not fit.
Model with_inlined(Model model, const std::map<int, const Model*>& partitions);

}  // namespace strobe::onnx

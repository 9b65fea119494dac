#pragma once

#include <array>
#include <map>

#include "onnx/graph/model.h"

namespace strobe::onnx {

// The model with some of its nodes, by index, replaced by the nodes of partitions. A node's inputs
// and outputs are its partition's, in order; further inputs are ignored. Throws if they do not fit.
Model with_inlined(Model model, const std::map<int, const Model*>& partitions);

// The bodies of an If: for a true condition, and for a false one.
using Branches = std::array<Model, 2>;

// The model with the branches of some of its Ifs, by index, among its own nodes.
Model with_branches(Model model, const std::map<int, Branches>& ifs);

}  // namespace strobe::onnx

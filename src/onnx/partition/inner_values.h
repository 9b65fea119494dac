#pragma once

#include <string>
#include <vector>

#include "onnx/graph/model.h"

// The values that cannot pass from one partition to another: see Value::inner_type.
namespace strobe::onnx {

bool touches_inner_value(const Model& model, const Node& node);

// `group_of` has each node's group, or kAbsent. Moves what makes an inner value to the first group
// that reads it. Where one would still leave its group, it gives a reason to all the nodes that are
// joined to it by inner values, and then returns false.
bool confine_inner_values(const Model& model, std::vector<int>& group_of,
                          std::vector<std::string>& reasons);

}  // namespace strobe::onnx

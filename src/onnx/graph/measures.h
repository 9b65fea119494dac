#pragma once

#include <vector>

#include "onnx/graph/model.h"

namespace strobe::onnx {

// A model of one node that stands for its operator's `measure`.
struct Measure {
  Model model;
  // Where its inputs are among those of the model that it came from.
  std::vector<int> inputs;
};

// One for each node of a partition whose operator has a `measure`. Their results, two each, become
// further inputs of the partition and of those nodes.
std::vector<Measure> split_off_measures(Model& partition);

}  // namespace strobe::onnx

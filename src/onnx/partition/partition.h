#pragma once

#include <string>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::onnx {

struct Declined {
  std::string node;
  std::string op;
  std::string reason;
};

struct Partitioning {
  // Node indices. No path leaves a group and comes back, so ORT can run each as one node.
  std::vector<std::vector<int>> groups;
  // The nodes that ORT drives on Strobe's device: If, Loop and Scan.
  std::vector<int> driven;
  std::vector<Declined> declined;
};

// Groups the nodes that Strobe can run. A group also ends where a shape depends on data that the
// group itself computes: the next group gets that data as an input, which the planner may read.
// A node that another provider has is left alone, and is not listed as declined.
// With `weighs_copies`, nodes that are not worth the copies around them are declined.
Partitioning partition(const Model& model, bool weighs_copies = false);

}  // namespace strobe::onnx

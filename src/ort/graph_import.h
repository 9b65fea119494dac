#pragma once

#include <map>
#include <string>

#include "onnx/model.h"
#include "ort/api.h"
#include "ort/kept_initializer.h"
#include "runtime/session.h"

namespace strobe::ort {

// A snapshot for deciding a provider's claims. Its nodes are in the order of graph.GetNodes(), and
// of the constants it holds only scalars.
onnx::Model import_for_claiming(Ort::ConstGraph graph, std::string_view provider);

struct HeldWeight {
  ir::WeightPtr weight;
  std::shared_ptr<KeptInitializer> kept;  // Only with the option keep_initializers.
};
// The weights already taken from one ORT graph, by name, so that its partitions share them.
using HeldWeights = std::map<std::string, HeldWeight>;

// What the inputs of the node that replaces a partition are, by their positions in that node.
struct FusedInputs {
  std::vector<size_t> of_model;
  std::vector<std::pair<size_t, std::shared_ptr<KeptInitializer>>> kept;
};

struct ImportedPartition {
  onnx::Model model;
  FusedInputs inputs;
};

// A snapshot of a partition, with the inputs and outputs of the node that replaces it.
ImportedPartition import_partition(Ort::ConstGraph graph, Ort::ConstNode fused,
                                   runtime::Session& session, HeldWeights& held);

// Tells a graph apart from the other graphs of its model.
std::string graph_path(Ort::ConstGraph graph);

}  // namespace strobe::ort

#pragma once

#include <map>
#include <string>

#include "onnx/graph/model.h"
#include "ort/api.h"
#include "ort/provider/default_input.h"
#include "ort/provider/kept_initializer.h"
#include "runtime/rehearsal.h"
#include "runtime/session.h"

namespace strobe::ort {

// A snapshot for deciding a provider's claims. Its nodes are in the order of graph.GetNodes(), and
// of the constants it holds only scalars.
struct ImportedGraph {
  onnx::Model model;
  // Tells it apart from the other graphs of its model. It and `parent` are empty for the main one.
  std::string path;
  std::string parent;
  std::string weights_hash;
  // These, and the model's inputs, are known only for the main graph.
  std::string name, file;
};

ImportedGraph import_for_claiming(Ort::ConstGraph graph, std::string_view provider);

// An If, Loop or Scan, which is `node` of the snapshot.
runtime::Rehearsal::Driven import_driven(Ort::ConstNode source, const onnx::Model& model,
                                         const onnx::Node& node);

// A snapshot of a body, with its weights. Its inputs are the outer values that it uses.
onnx::Model import_body(Ort::ConstGraph graph, runtime::Session& session);

struct HeldWeight {
  ir::WeightPtr weight;
  std::shared_ptr<KeptInitializer> kept;              // Only with the option keep_initializers.
  std::shared_ptr<const DefaultInput> default_input;  // If a Run may feed another.
};
// The weights already taken from one ORT graph, by name, so that its partitions share them.
using HeldWeights = std::map<std::string, HeldWeight>;

// What the inputs of the node that replaces a partition are, by their positions in that node.
struct FusedInputs {
  std::vector<size_t> of_model;
  std::vector<std::shared_ptr<const DefaultInput>> defaults;  // For each of those. May be null.
  std::vector<std::pair<size_t, std::shared_ptr<KeptInitializer>>> kept;
  bool is_incomplete = false;  // Whether the model has inputs that ORT will not pass.
};

struct ImportedPartition {
  onnx::Model model;
  FusedInputs inputs;
  std::vector<ir::WeightPtr> defaults;  // As a runtime::Stage takes them.
};

// A snapshot of a partition, with the inputs and outputs of the node that replaces it.
ImportedPartition import_partition(Ort::ConstGraph graph, Ort::ConstNode fused,
                                   runtime::Session& session, HeldWeights& held);

}  // namespace strobe::ort

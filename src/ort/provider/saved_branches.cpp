#include "ort/provider/saved_branches.h"

#include <algorithm>

#include "onnx/operator.h"

namespace strobe::ort {
namespace {

// A node's measure would run whether or not its branch is taken.
bool is_one_partition(const onnx::Model& body) {
  const auto has_measure = [](const onnx::Node& node) {
    return onnx::find_operator(node)->measure != nullptr;
  };
  const onnx::Partitioning parts = onnx::partition(body);
  return parts.groups.size() == 1 && parts.driven.empty() && parts.declined.empty() &&
         std::ranges::none_of(body.nodes, has_measure);
}

}  // namespace

std::map<int, onnx::Branches> SavedBranches::take(Ort::ConstGraph graph,
                                                  const ImportedGraph& imported,
                                                  runtime::Session& session,
                                                  const Outline& outline) {
  const onnx::Model& model = imported.model;
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  std::map<int, onnx::Branches> ifs;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const onnx::Node& node = model.nodes[index];
    if (node.op != "If" || !node.domain.empty()) continue;
    auto paths = import_driven(nodes[index], model, node).bodies;
    std::map<std::string, std::optional<onnx::Model>> bodies;
    for (const auto& [attribute, body] : nodes[index].GetSubgraphs()) {
      // ORT does not show one that has no nodes.
      bodies[attribute] =
          body.GetNodes().empty() ? import_body(body, session) : take_body(paths[attribute]);
    }
    std::optional<onnx::Model>& first = bodies["then_branch"];
    std::optional<onnx::Model>& second = bodies["else_branch"];
    if (first && second && paths["then_branch"] != paths["else_branch"] && node.owner.empty() &&
        onnx::refusal(model, node).empty())
      ifs[index] = {std::move(*first), std::move(*second)};
  }
  if (imported.parent.empty()) return ifs;
  if (graph.GetParentNode().GetOperatorType() != "If") return {};
  onnx::Model body = import_body(graph, session);
  outline.rename(body);
  body = onnx::with_branches(std::move(body), ifs);
  const bool is_free = std::ranges::all_of(model.nodes, &std::string::empty, &onnx::Node::owner);
  bodies_.emplace(imported.path, is_free && is_one_partition(body) ? std::optional(std::move(body))
                                                                   : std::nullopt);
  return {};
}

// Bodies at different depths may share a path, and the deeper one is the later.
std::optional<onnx::Model> SavedBranches::take_body(const std::string& path) {
  const auto [first, end] = bodies_.equal_range(path);
  return first != end ? std::move(bodies_.extract(std::prev(end)).mapped()) : std::nullopt;
}

}  // namespace strobe::ort

#include "onnx/partition/islands.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "onnx/families.h"

namespace strobe::onnx {
namespace {

// A light node reads and writes its tensors once on the host, at about the speed of the bus. A copy
// also stalls the stream, which is taken as doubling its cost.
constexpr size_t kNodesPerCopy = 2;

// Whether the node is one pass over memory, in types that ORT's CPU provider has it for.
bool is_light(const Model& model, const Node& node) {
  static const auto& light = *[] {
    auto* names = new std::set<std::string_view>;
    for (const auto family :
         {elementwise_operators, activation_operators, movement_operators, shape_operators}) {
      for (const Operator& entry : family()) names->insert(entry.name);
    }
    return names;
  }();
  const Operator& entry = *find_operator(node);
  const auto is_common = [&](int id) {
    if (id == kAbsent || model.values[id].type == DType::F32) return true;
    const bool is_exact =
        model.values[id].type == DType::I64 || model.values[id].type == DType::Bool;
    return is_exact && entry.folds != Folds::Never;
  };
  const bool selects_flags = node.op == "Where" && model.values[node.output(0)].type == DType::Bool;
  return light.contains(entry.name) && !selects_flags &&
         std::ranges::all_of(node.inputs, is_common) &&
         std::ranges::all_of(node.outputs, is_common);
}

struct Edge {
  int from, to, value;
};

std::vector<Edge> edges_of(const Model& model) {
  std::vector<int> producers(model.values.size(), kAbsent);
  std::vector<Edge> edges;
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    for (const int id : node.operands()) {
      if (producers[id] != kAbsent) edges.push_back({producers[id], index, id});
    }
    for (const int id : node.results()) producers[id] = index;
  }
  return edges;
}

}  // namespace

void decline_islands(const Model& model, std::vector<std::string>& reasons) {
  std::vector<int> parents(model.nodes.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](int node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  const std::vector<Edge> edges = edges_of(model);
  for (const Edge& edge : edges) {
    if (reasons[edge.from].empty() && reasons[edge.to].empty())
      parents[root(edge.to)] = root(edge.from);
  }

  std::map<int, std::set<int>> copied;
  for (const Edge& edge : edges) {
    const bool leaves = reasons[edge.from].empty();
    if (leaves != reasons[edge.to].empty())
      copied[root(leaves ? edge.from : edge.to)].insert(edge.value);
  }
  std::map<int, std::vector<int>> members;
  for (int node = 0; node < std::ssize(parents); ++node) members[root(node)].push_back(node);
  for (const auto& [island, values] : copied) {
    const std::vector<int>& nodes = members[island];
    if (nodes.size() > kNodesPerCopy * values.size() ||
        !std::ranges::all_of(nodes, [&](int node) { return is_light(model, model.nodes[node]); })) {
      continue;
    }
    for (const int node : nodes) {
      reasons[node] = fmt::format(
          "it is one of {} light node(s) beside declined ones, and not worth copying {} tensor(s) "
          "to or from the GPU; the option decline_islands=0 keeps it",
          nodes.size(), values.size());
    }
  }
}

}  // namespace strobe::onnx

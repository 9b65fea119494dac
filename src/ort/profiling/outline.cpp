#include "ort/profiling/outline.h"

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/text.h"

namespace strobe::ort {
namespace {

constexpr int kOutside = -1;

bool is_fixed(const onnx::Value& value) {
  return value.dims && std::ranges::count(*value.dims, -1) == 0;
}

// What declined nodes make of the inputs whose shapes Strobe never sees.
std::vector<int> stand_ins(const onnx::Model& model, const onnx::Partitioning& partitioning) {
  std::set<int> taken(partitioning.driven.begin(), partitioning.driven.end());
  for (const std::vector<int>& group : partitioning.groups)
    taken.insert(group.begin(), group.end());
  std::vector<bool> is_seen(model.values.size());
  for (const int node : taken) {
    for (const int value : model.nodes[node].operands()) is_seen[value] = true;
  }
  std::vector<bool> is_hidden(model.values.size());
  for (const int input : model.inputs) {
    is_hidden[input] = !is_seen[input] && !is_fixed(model.values[input]);
  }
  std::vector<int> found;
  for (const onnx::Node& node : model.nodes) {
    if (std::ranges::none_of(node.operands(), [&](int value) { return is_hidden[value]; }))
      continue;
    for (const int output : node.results()) {
      is_hidden[output] = !is_seen[output];
      if (is_seen[output]) found.push_back(output);
    }
  }
  return found;
}

}  // namespace

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json describe(const std::vector<onnx::Declined>& declined) {
  Json all = Json::array();
  for (const auto& [node, op, reason] : declined) {
    all.push_back({{"node", node}, {"op", op}, {"reason", reason}});
  }
  return all;
}

void Outline::name_nodes(ImportedGraph& graph) {
  const std::scoped_lock lock(mutex_);
  names_.learn(graph.path, graph.parent, graph.model);
  names_.rename(graph.model);
}

void Outline::keep(const ImportedGraph& graph, const onnx::Partitioning* partitioning) {
  const onnx::Model& model = graph.model;
  Graph kept{.parent = graph.parent};
  if (partitioning != nullptr) kept.declined = partitioning->declined;
  std::string structure = graph.weights_hash;
  std::vector<int> producer(model.values.size(), kOutside);
  for (const onnx::Node& node : model.nodes) {
    std::set<int> before;
    for (const int value : node.operands()) {
      if (!model.values[value].is_constant) before.insert(producer[value]);
    }
    for (const int value : node.results()) producer[value] = static_cast<int>(kept.nodes.size());
    kept.nodes.push_back({node.name, node.op, {before.begin(), before.end()}});
    structure += fmt::format("{} {} {};", node.name, node.op, join(node.inputs));
  }
  for (const onnx::Value& value : model.values) {
    if (value.is_constant && value.dims) structure += join(*value.dims) + ";";
  }
  kept.hash = hash_of(structure);
  const std::scoped_lock lock(mutex_);
  graphs_[graph.path] = std::move(kept);
  for (const int index : partitioning != nullptr ? partitioning->driven : std::vector<int>()) {
    const onnx::Node& node = model.nodes[index];
    if (node.output(0) != onnx::kAbsent) driven_[model.values[node.output(0)].name] = node.name;
  }
  if (graph.parent.empty()) keep_interface(graph, partitioning);
}

void Outline::keep_interface(const ImportedGraph& graph, const onnx::Partitioning* partitioning) {
  const onnx::Model& model = graph.model;
  name_ = graph.name;
  file_ = graph.file;
  inputs_ = Json::object();
  outputs_ = Json::array();
  workload_inputs_.clear();
  for (const int id : model.inputs) {
    const onnx::Value& input = model.values[id];
    inputs_[input.name] = input.axis_names;
    workload_inputs_.push_back({input.name, is_fixed(input) ? input.dims : std::nullopt});
  }
  for (const int output : model.outputs) outputs_.push_back(model.values[output].name);
  if (partitioning == nullptr) return;
  for (const int value : stand_ins(model, *partitioning)) {
    workload_inputs_.push_back({model.values[value].name});
  }
}

void Outline::rename(onnx::Model& partition) const {
  const std::scoped_lock lock(mutex_);
  names_.rename(partition);
}

std::string Outline::name_of(const std::string& node) const {
  const std::scoped_lock lock(mutex_);
  return names_.name_of(node);
}

std::string Outline::name_of_driven(const std::string& node,
                                    const std::string& first_output) const {
  const std::scoped_lock lock(mutex_);
  if (!node.empty()) return names_.name_of(node);
  // Where ORT has put a copy after the node, the output's name has its provider's added.
  const auto after = driven_.upper_bound(first_output);
  if (after == driven_.begin()) return first_output;
  const auto& [output, name] = *std::prev(after);
  return first_output.starts_with(output) ? name : first_output;
}

void Outline::introduce(const std::string& json) {
  const Json parsed = Json::parse(json, nullptr, false);
  require(parsed.is_object(), "what is said of a session must be a JSON object");
  const std::scoped_lock lock(mutex_);
  introduced_.update(parsed);
}

std::vector<onnx::Declined> Outline::declined() const {
  const std::scoped_lock lock(mutex_);
  std::vector<onnx::Declined> all;
  for (const auto& [path, graph] : graphs_) {
    all.insert(all.end(), graph.declined.begin(), graph.declined.end());
  }
  return all;
}

std::vector<trace::NamedShape> Outline::workload_inputs() const {
  const std::scoped_lock lock(mutex_);
  return workload_inputs_;
}

Json Outline::describe(bool whole) const {
  Json result{{"declined", ort::describe(declined())}};
  const std::scoped_lock lock(mutex_);
  const auto hash = [](const auto& entry) { return entry.second.hash; };
  result["model_hash"] = hash_of(join(graphs_, "", hash));
  result["model"] = {{"name", name_}};
  if (!file_.empty()) result["model"]["path"] = file_;
  result.update(introduced_);
  if (!whole) {
    result.erase("modules");
    return result;
  }
  result["inputs"] = inputs_;
  result["outputs"] = outputs_;
  Json& graphs = result["graphs"] = Json::array();
  for (const auto& [path, graph] : graphs_) {
    Json nodes = Json::array();
    for (const auto& [name, op, producers] : graph.nodes) {
      nodes.push_back({{"name", name}, {"op", op}, {"from", producers}});
    }
    graphs.push_back({{"parent", names_.name_of(graph.parent)}, {"nodes", std::move(nodes)}});
  }
  return result;
}

}  // namespace strobe::ort

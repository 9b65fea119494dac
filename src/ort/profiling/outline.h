#pragma once

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "onnx/partition/partition.h"
#include "ort/provider/caller_names.h"
#include "ort/provider/graph_import.h"
#include "trace/label.h"

namespace strobe::ort {

using Json = nlohmann::ordered_json;

// Text that is not UTF-8 is replaced.
std::string dump(const Json& json);

// What the profiler knows of a session's model: its nodes, how they are joined, and which of them
// Strobe declined. It holds no weights, and may outlive the session. Safe to use from any thread.
class Outline {
 public:
  // ORT may show a graph several times, and only the last counts. This gives inlined nodes their
  // callers' names, and comes before `keep`.
  void name_nodes(ImportedGraph& graph);
  // Null `partitioning` means that the graph is only observed.
  void keep(const ImportedGraph& graph, const onnx::Partitioning* partitioning);

  void rename(onnx::Model& partition) const;
  std::string name_of(const std::string& node) const;
  // A kernel is not told the number after which a nameless node is called, but knows its outputs.
  std::string name_of_driven(const std::string& node, const std::string& first_output) const;

  // What only the session's owner knows: a JSON object, whose members go into `describe`.
  void introduce(const std::string& json);

  std::vector<onnx::Declined> declined() const;
  std::vector<trace::NamedShape> workload_inputs() const;
  // The members `model`, `model_hash`, `declined` and those that were introduced; with `whole`, the
  // graph too.
  Json describe(bool whole) const;

 private:
  struct Node {
    std::string name, op;
    std::vector<int> producers;  // In its own graph; -1 stands for what comes from outside.
  };
  struct Graph {
    std::string parent;
    std::string hash;
    std::vector<Node> nodes;
    std::vector<onnx::Declined> declined;
  };

  void keep_interface(const ImportedGraph& graph, const onnx::Partitioning* partitioning);

  mutable std::mutex mutex_;
  CallerNames names_;
  std::map<std::string, Graph> graphs_;        // By path, so the main one is the first.
  std::map<std::string, std::string> driven_;  // By first output.
  std::string name_, file_;
  Json inputs_, outputs_;
  std::vector<trace::NamedShape> workload_inputs_;
  Json introduced_ = Json::object();
};

Json describe(const std::vector<onnx::Declined>& declined);

}  // namespace strobe::ort

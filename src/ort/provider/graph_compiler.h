#pragma once

#include <span>

#include "ort/provider/context_nodes.h"
#include "ort/provider/saved_branches.h"
#include "ort/provider/session_state.h"

namespace strobe::ort {

// Claims the nodes of a session's graphs, and makes stages of them: from ONNX's nodes or a compiled
// model's, and into a compiled model if the session asks for one. ORT shows it a graph, has what it
// claimed compiled, and goes on to the graph around that.
class GraphCompiler {
 public:
  GraphCompiler(const char* provider, Config config, std::shared_ptr<SessionState> state);

  // Gives the nodes that are left to the providers after it.
  std::vector<onnx::Declined> claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& support);
  // As OrtEp::Compile.
  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused_nodes,
               OrtNodeComputeInfo** computes, OrtNode** context_nodes);

  bool fallback_is_disabled() const { return fallback_is_disabled_; }
  // Whether another of Strobe's providers came first in the session, and so answers to its name.
  bool is_second() const { return is_second_; }

 private:
  void show_to_rehearsal(const std::vector<Ort::ConstNode>& nodes, const std::vector<int>& driven);
  void unfold_contexts(std::span<const OrtGraph*> graphs,
                       std::vector<ImportedPartition>& partitions);
  void inherit(const artifact::Context& context);
  ContextLink save(const std::vector<std::shared_ptr<runtime::Stage>>& stages);

  const char* provider_;
  Config config_;
  std::shared_ptr<SessionState> state_;
  bool fallback_is_disabled_;
  bool saves_;
  bool is_saved_ = false;
  bool is_second_ = false;
  std::shared_ptr<CacheEntries> cache_entries_;
  SavedBranches branches_;
  // The latest to be claimed.
  ImportedGraph graph_;
  bool has_contexts_ = false;
  std::map<size_t, onnx::Branches> ifs_;  // Those to be fused, by ORT's ID.
  std::vector<onnx::Declined> declined_;
};

}  // namespace strobe::ort

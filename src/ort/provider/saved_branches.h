#pragma once

#include <optional>

#include "onnx/graph/inlining.h"
#include "ort/profiling/outline.h"

namespace strobe::ort {

// ORT cannot save a body that has weights of its own, as silero_vad's do. So an If whose branches
// would each be one partition becomes a partition itself, and goes into the context. ORT shows a
// body before the graph around it, and has replaced its nodes by then; this keeps them meanwhile.
class SavedBranches {
 public:
  // For each graph in turn. Gives the branches of those of its Ifs, by index, that can be fused.
  std::map<int, onnx::Branches> take(Ort::ConstGraph graph, const ImportedGraph& imported,
                                     runtime::Session& session, const Outline& outline);

 private:
  std::optional<onnx::Model> take_body(const std::string& path);

  std::multimap<std::string, std::optional<onnx::Model>> bodies_;  // By path.
};

}  // namespace strobe::ort

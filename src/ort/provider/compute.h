#pragma once

#include <memory>

#include "ort/api.h"
#include "ort/provider/graph_import.h"
#include "ort/provider/session_state.h"
#include "runtime/stage.h"

namespace strobe::ort {

// Runs a stage as the node that ORT put in the partition's place.
class NodeCompute : public OrtNodeComputeInfo {
 public:
  NodeCompute(std::shared_ptr<runtime::Stage> stage, FusedInputs inputs,
              std::shared_ptr<SessionState> state);

 private:
  void compute(OrtKernelContext* context) const;

  std::shared_ptr<runtime::Stage> stage_;
  FusedInputs inputs_;
  std::shared_ptr<SessionState> state_;
};

}  // namespace strobe::ort

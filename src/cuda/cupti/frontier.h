#pragma once

#include <unordered_set>

#include "cuda/api/driver.h"
#include "cuda/cupti/callers.h"

namespace strobe::cuda {

// Finds which nodes each step adds to a capture, however many a library makes and of whatever type:
// those that the stream now depends on, and did not before.
class Frontier {
 public:
  explicit Frontier(CUstream capturing) : stream_(capturing) {}

  // After each step. If a query fails, the nodes of this step and all later ones stay unknown.
  void assign_new_nodes(int32_t step) noexcept;

  std::shared_ptr<const GraphSteps> steps() const { return steps_; }

 private:
  void walk(int32_t step);

  CUstream stream_;
  bool has_failed_ = false;
  std::unordered_set<CUgraphNode> seen_;
  std::shared_ptr<GraphSteps> steps_ = std::make_shared<GraphSteps>();
};

}  // namespace strobe::cuda

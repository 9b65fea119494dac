#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "plan/placement/layout.h"

namespace strobe::plan {

// A plan in the making, and where each value of the graph lies in its buffers.
class Placement {
 public:
  // A loop's body has a placement of its own in the same plan.
  Placement(const ir::Graph& graph, Plan& plan);

  const ir::Graph& graph() const { return graph_; }
  Plan& plan() { return plan_; }

  // The address runs over the value's axes. A plain view is found through its source.
  Access find(ValueId id) const;
  void set(ValueId id, Access access) { places_[id] = std::move(access); }

  // The order that the value's consumers want, or an empty one.
  const Order& wanted(ValueId id) const { return wanted_[id]; }

  Access add_buffer(Buffer buffer, Affine address);
  Access add_temporary(DType type, const Shape& shape, Affine address);
  // A new temporary with the value's type and shape.
  Access allocate(ValueId id, const Order& order);
  // The same for the step that computes it, but with rows aligned as Passes::align_rows says.
  Access allocate_result(ValueId id, const Order& order);
  void align_rows(std::vector<int64_t> bytes) { row_alignments_ = std::move(bytes); }

  // The nodes that a step takes on by computing the value. A view that merely ends another node's
  // lowering, such as the squeeze after a pool, is no reason to charge that node again.
  ir::Origins charged_origins(ValueId id) const;

  // The node to name if the value cannot be computed.
  std::string blame(ValueId id) const;

  // Appends a step, named after its kind of work and its chief node.
  void add_step(Step step, std::string_view kind, const ir::Origins& chief);

 private:
  const ir::Graph& graph_;
  std::vector<Order> wanted_;
  std::vector<int64_t> row_alignments_;
  std::vector<Access> places_;
  std::set<int> computing_nodes_;
  Plan& plan_;
};

}  // namespace strobe::plan

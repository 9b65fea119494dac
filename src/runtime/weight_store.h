#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "runtime/backend.h"

namespace strobe::runtime {

// A session's weights in each form that its plans need, shared by all plans and stages.
// The session's planning lock guards it.
class WeightStore {
 public:
  // A store that `borrows` is for one computation, and leaves the host's copies as they are.
  explicit WeightStore(Backend& backend, bool borrows = false)
      : backend_(backend), borrows_(borrows) {}

  // Weights are told apart by name, so it gets one like `name` that no other has.
  ir::WeightPtr add(std::string name, DType type, std::vector<int64_t> dims, Block bytes);

  // The memory that they take on the device, with those that have yet to be put there.
  int64_t bytes() const;

  // The result of a constant graph, computed by `compute` only if no equal graph came before.
  ir::WeightPtr folded(const ir::Graph& graph, const std::function<Block()>& compute);

  // The weight on the device, row-major. The host then lets go of a copy of its own.
  Block plain(const ir::WeightPtr& weight, const Queue& queue);

  // The weight on the device as `pack` lays it out. The recipe must tell such layouts apart.
  Block packed(const ir::WeightPtr& weight, const std::string& recipe, int64_t bytes,
               const std::function<Block()>& pack);

 private:
  Backend& backend_;
  bool borrows_;
  int64_t formed_bytes_ = 0, bytes_at_trim_ = 0;
  int64_t bytes_of_forms_ = 0;
  std::map<std::string, std::weak_ptr<const ir::Weight>> weights_;
  // Those that are on the device in some form, or went into a constant that is.
  std::set<std::string> used_;
  std::map<std::string, ir::WeightPtr> folded_;
  std::map<std::pair<std::string, std::string>, Block> forms_;
};

}  // namespace strobe::runtime

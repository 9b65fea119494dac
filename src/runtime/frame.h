#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/executable.h"

namespace strobe::runtime {

// The mutable state of one Run: arena and launcher. Reusing a frame with the same plan and sizes
// allocates nothing.
class Frame {
 public:
  explicit Frame(Backend& backend) : backend_(backend) {}

  // Whether its last Run had this plan and these sizes.
  bool is_bound_to(const ExecutablePtr& executable, const std::vector<int64_t>& values) const {
    return launcher_ && executable == executable_ && values == values_;
  }

  bool has_run() const { return has_run_; }

  // A Run does this itself if need be.
  void bind(const ExecutablePtr& executable, const std::vector<int64_t>& values,
            const Queue& queue);
  // Inputs and outputs are device addresses. The keys of random nodes are one more input, which
  // keeps its address so that a captured graph draws anew.
  void run(const ExecutablePtr& executable, const std::vector<int64_t>& values,
           std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
           const Queue& queue, trace::Watch& watch, std::span<const uint64_t> keys = {});

 private:
  // A stand-in for a tensor that a launch cannot use in place.
  struct StandIn {
    Block block;
    int64_t bytes = 0;
    std::byte* original = nullptr;
    int buffer = 0;
  };

  // The launcher of a plan that an earlier Run had.
  struct Parked {
    std::weak_ptr<const Executable> executable;
    std::unique_ptr<Launcher> launcher;
  };

  std::unique_ptr<Launcher> take_launcher(const ExecutablePtr& executable);
  void show_plan(trace::Watch& watch);
  int64_t bytes_of(int buffer) const;
  void sort_outputs();
  bool is_overwritten(int input) const;
  void place_stand_ins(const Queue& queue);

  Backend& backend_;
  ExecutablePtr executable_;
  std::vector<int64_t> values_;
  std::unique_ptr<Launcher> launcher_;
  std::vector<Parked> parked_;  // The latest last.
  trace::SizedPlanPtr sized_;   // Made when it is first watched.
  bool has_run_ = false;
  Block keys_;
  Block arena_;
  int64_t arena_bytes_ = 0;
  std::vector<std::byte*> addresses_;
  // Those of the last Run. The next takes their blocks, since a GPU's graph needs the same
  // addresses.
  std::vector<StandIn> stand_ins_;
  // The plan's buffers that each Run brings.
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  // For each output in order of address, the furthest that it or an earlier one reaches.
  std::vector<const std::byte*> reaches_;
};

}  // namespace strobe::runtime

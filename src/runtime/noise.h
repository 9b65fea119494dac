#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::runtime {

// The keys from which a stage's random nodes make their numbers. A node with a seed gets the same
// series of keys in every session. Safe to use from any thread.
class Noise {
 public:
  explicit Noise(const onnx::Model& model);

  // For one Run: a key for each node that draws, in order.
  std::vector<uint64_t> next_keys();

 private:
  std::vector<uint64_t> seeds_;
  std::atomic<uint64_t> runs_ = 0;
};

}  // namespace strobe::runtime

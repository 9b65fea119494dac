#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/executable.h"
#include "runtime/labels.h"
#include "runtime/options.h"
#include "runtime/weight_store.h"

namespace strobe::runtime {

// Another device, for which each graph is planned too but never run.
struct Preview {
  std::function<plan::Passes(const plan::Settings&)> passes;
  std::function<std::string(const plan::Plan&, ir::TapeValues, const Queue&)> describe;
};

// What all the stages of one ORT session share. Safe to use from any thread.
class Session {
 public:
  Session(Options options, std::unique_ptr<Backend> backend, Preview preview = {});

  const Options& options() const { return options_; }
  // Only while the session is being made.
  void set_precision(const std::string& precision);
  Backend& backend() const { return *backend_; }

  // It may get another name, since subgraphs may reuse those of initializers.
  ir::WeightPtr add_weight(std::string name, DType type, std::vector<int64_t> dims,
                           ir::Weight::Contents contents);
  // As WeightStore::bytes. It never waits for a plan that is being made.
  int64_t weight_bytes() const { return weight_bytes_; }
  int64_t shared_weight_bytes() const { return shared_weight_bytes_; }
  // Only while the session is being made, when no Run can be planning.
  WeightStore& weights() { return weights_; }

  // Whether this stream was the first to ask. The frames that were prepared before any Run share
  // libraries' handles, so they must all go to one stream.
  bool inherits_frames(void* stream) {
    void* heir = this;
    return heir_.compare_exchange_strong(heir, stream) || heir == stream;
  }

  // The number of a new stage, from 0.
  int add_stage() { return stages_++; }

  // Plans the graph that a stage's model was lowered to, and prepares it for the device. `tape`
  // holds the slots of its sizes.
  ExecutablePtr compile(const Source& source, int stage, ir::Graph graph,
                        std::unique_ptr<ir::Tape> tape, const Queue& queue);

 private:
  Block compute_constant(const ir::Graph& graph, int stage, const Queue& queue);

  Options options_;
  std::unique_ptr<Backend> backend_;
  Preview preview_;
  std::atomic<int> stages_ = 0;
  std::atomic<void*> heir_ = this;  // Null is a stream too.
  std::mutex planning_;
  int64_t plans_ = 0;
  WeightStore weights_;
  std::atomic<int64_t> weight_bytes_ = 0, shared_weight_bytes_ = 0;
};

}  // namespace strobe::runtime

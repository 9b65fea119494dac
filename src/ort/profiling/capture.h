#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "cuda/api/gpu.h"
#include "cuda/cupti/call_marker.h"
#include "cuda/cupti/hub.h"
#include "trace/scope.h"

namespace strobe::ort {

// A recorder and, on a GPU, the subscription to CUPTI that feeds it. Safe to use from any thread.
class Capture {
 public:
  explicit Capture(const trace::Recorder::Policy& policy, bool times_steps = true)
      : recorder_(std::make_shared<trace::Recorder>(policy)),
        times_steps_(times_steps),
        timing_(times_steps ? trace::Timing::Host : trace::Timing::None) {}

  // Prepares for a session on this GPU or, given null, on the CPU, and says how that will be timed.
  // If CUPTI cannot be had, CUDA events take its place.
  trace::Timing include(const cuda::Gpu* gpu);

  const std::shared_ptr<trace::Recorder>& recorder() const { return recorder_; }
  // That of a GPU, if it has one.
  trace::Timing timing() const;
  // Why there is no CUPTI; empty if there is, or on the CPU.
  std::string timing_note() const;

  // Has the recorder catch up with all the work that has been queued.
  void collect();
  // The same for the last time. The recorder is then closed.
  void stop();

 private:
  void wait_for_gpus() const;

  const std::shared_ptr<trace::Recorder> recorder_;
  const bool times_steps_;
  mutable std::mutex mutex_;
  std::set<const cuda::Gpu*> gpus_;
  trace::Timing timing_;
  std::string timing_note_;
  std::optional<cuda::Subscription> subscription_;
};

// A scope that also gets the CUDA calls made outside any stage, such as the copies of inputs.
struct CapturedScope {
  CapturedScope(const trace::Listener& listener, const void* session, uint64_t tag)
      : scope(listener, session, tag) {}

  trace::Scope scope;
  cuda::CallMarker marker{nullptr};
};

}  // namespace strobe::ort

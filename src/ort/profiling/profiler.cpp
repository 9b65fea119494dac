#include "ort/profiling/profiler.h"

#include <algorithm>

#include "base/try_to.h"
#include "ort/profiling/capture.h"
#include "ort/profiling/profile_events.h"
#include "strobe/kit/profiler.hpp"
#include "trace/nvtx.h"

namespace strobe::ort {
namespace {

struct Settings {
  const void* owner;
  const cuda::Gpu* gpu;
  int64_t most_steps;
  bool observes = false;
  bool marks_events = false;
};

class EventScope final : public kit::Attachment {
 public:
  EventScope(const trace::Listener& listener, const Settings& settings, uint64_t id)
      : captured_(listener, settings.owner, id), observes_(settings.observes) {
    // ORT names an event only when it stops, so the name goes in a mark at the end of the range.
    if (settings.marks_events) range_.emplace("ORT event", id);
  }

  bool stop(const kit::Parent& parent) override {
    if (range_) trace::nvtx_mark(parent.name.c_str(), captured_.scope.tag());
    captured_.scope.finish();
    return captured_.scope.is_used() || captured_.marker.is_on() ||
           (observes_ && is_foreign_node(parent));
  }

 private:
  CapturedScope captured_;
  bool observes_;
  std::optional<trace::NvtxRange> range_;
};

class Profiler final : public kit::Profiler {
 public:
  // The kit keeps a parent for each of ORT's events, and ORT keeps a million.
  explicit Profiler(const Settings& settings)
      : kit::Profiler(Ort::GetApi(), settings.owner,
                      std::max<int64_t>(settings.most_steps, 1'000'000)),
        settings_(settings) {}

  ~Profiler() override {
    if (capture_) try_to([&] { capture_->stop(); });
  }

 private:
  std::shared_ptr<Capture> capture() {
    const std::scoped_lock lock(mutex_);
    return capture_;
  }

  void on_start() override {
    constexpr int64_t kBytesPerStep = 2048;  // Enough for a step that is a Run's only one.
    const int64_t steps = std::clamp<int64_t>(settings_.most_steps, 1 << 10, int64_t{1} << 40);
    on_flush();
    auto made = std::make_shared<Capture>(trace::Recorder::Policy{
        .max_bytes = steps * kBytesPerStep, .max_steps = settings_.most_steps, .feeds_ort = true});
    const trace::SessionLabel label{.timing = made->include(settings_.gpu)};
    const std::scoped_lock lock(mutex_);
    label_ = std::make_shared<const trace::SessionLabel>(label);
    capture_ = std::move(made);
  }

  std::unique_ptr<kit::Attachment> on_event(uint64_t id) override {
    std::unique_lock lock(mutex_);
    if (!capture_) return nullptr;
    const trace::Listener listener{capture_->recorder(), label_};
    lock.unlock();
    return std::make_unique<EventScope>(listener, settings_, id);
  }

  void on_flush() override {
    if (const std::shared_ptr<Capture> active = capture()) active->stop();
  }

  void on_end(kit::Output& output) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Capture> ended = std::move(capture_);
    lock.unlock();
    if (!ended || !ended->recorder()->is_usable()) return;
    add_events(*ended, settings_.observes, output);
    // An event that never stops keeps the recorder alive, but need not keep its records.
    ended->recorder()->drain([](const trace::Batch&) {});
  }

  Settings settings_;
  std::mutex mutex_;
  std::shared_ptr<Capture> capture_;
  trace::SessionLabelPtr label_;
};

}  // namespace

OrtEpProfilerImpl* make_profiler(const void* session, const cuda::Gpu* gpu,
                                 const runtime::Options& options) {
  return new Profiler({session, gpu, options.max_profiled_steps});
}

OrtEpProfilerImpl* make_observing_profiler(const void* observer, const runtime::Options& options) {
  const std::vector<cuda::Gpu>& gpus = cuda::find_gpus().gpus;
  return new Profiler({observer, gpus.empty() ? nullptr : &gpus.front(), options.max_profiled_steps,
                       true, options.nvtx});
}

}  // namespace strobe::ort

// A base class for the profiler of an ONNX Runtime plugin execution provider. It is header-only,
// needs C++17 and ORT's headers of 1.25 or newer, and nothing else of Strobe. See
// docs/trace-format.md.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "strobe/kit/clock.hpp"
#include "strobe/kit/events.hpp"

namespace strobe::kit {

// What a provider keeps while one of ORT's events is open, such as a pushed correlation ID. It is
// always destroyed on the thread that made it, though perhaps after the profiler: when a profile
// ends during a Run, ORT never stops the events that were open.
class Attachment {
 public:
  virtual ~Attachment() = default;
  // Called if the event stops in time. Return true to find it in Output::parents().
  virtual bool stop(const Parent& parent) = 0;
};

namespace detail {

// One profile, from its start to its end.
struct Profile {
  const void* owner = nullptr;
  int64_t origin_ns = 0;
  size_t most_events = 0;
  std::atomic<bool> open = true;
  std::atomic<uint64_t> last_id = 0;

  std::mutex mutex;
  Output::Parents parents;
  std::vector<std::pair<Event, uint64_t>> events;
  size_t dropped = 0;
};

struct OpenEvent {
  std::shared_ptr<Profile> profile;
  uint64_t id = 0, correlation_id = 0;
  std::unique_ptr<Attachment> attachment;
  int64_t start_ns = 0;
  bool wanted = false;
};

// ORT's correlation IDs collide, but its events nest on each thread, so a stack pairs each stop
// with its start. Hidden, so that plugins built with different versions of this file share nothing.
#ifndef _WIN32
__attribute__((visibility("hidden")))
#endif
inline std::vector<OpenEvent>& open_events() {
  thread_local std::vector<OpenEvent> stack;
  return stack;
}

}  // namespace detail

// The right to add events under one of ORT's. It may be kept and used from any thread, at any time:
// once the profile has ended, or the profiler is gone, adding does nothing.
class Ticket {
 public:
  Ticket() = default;
  Ticket(std::shared_ptr<detail::Profile> profile, uint64_t id)
      : profile_(std::move(profile)), id_(id) {}

  explicit operator bool() const { return profile_ != nullptr; }
  // Unique in its profile, and never 0.
  uint64_t id() const { return id_; }

  void add(Event event) const {
    if (!profile_) return;
    const std::scoped_lock lock(profile_->mutex);
    if (!profile_->open) return;
    if (profile_->events.size() < profile_->most_events) {
      profile_->events.emplace_back(std::move(event), id_);
    } else {
      ++profile_->dropped;
    }
  }

 private:
  std::shared_ptr<detail::Profile> profile_;
  uint64_t id_ = 0;
};

// Return `new Profiler(...)`, or a class derived from it, from OrtEp::CreateProfiler. ORT makes one
// for every session, profiled or not, and one for each profiled Run, so construction must be cheap.
class Profiler : public OrtEpProfilerImpl {
 public:
  // `owner` is any address that stands for the provider. It is only compared.
  Profiler(const OrtApi& api, const void* owner, size_t most_events = 1'000'000)
      : OrtEpProfilerImpl{}, api_(api), owner_(owner), most_events_(most_events) {
    using Self = OrtEpProfilerImpl*;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self self) noexcept { delete &of(self); };
    StartProfiling = [](Self self, int64_t offset_ns) noexcept {
      return guarded(of(self).api_, [&] { of(self).start(offset_ns); });
    };
    StartEvent = [](Self self, uint64_t id) noexcept {
      return guarded(of(self).api_, [&] { of(self).start_event(id); });
    };
    StopEvent = [](Self self, uint64_t id, const OrtProfilingEvent* event) noexcept {
      return guarded(of(self).api_, [&] { of(self).stop_event(id, event); });
    };
    EndProfiling = [](Self self, OrtProfilingEventsContainer* container) noexcept {
      return guarded(of(self).api_, [&] { of(self).end(container); });
    };
  }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  virtual ~Profiler() { close(); }

  // For the innermost event that is open on this thread; empty if `owner` is not being profiled.
  static Ticket current(const void* owner) {
    std::vector<detail::OpenEvent>& stack = detail::open_events();
    // NOLINTNEXTLINE(modernize-loop-convert): C++17 has no ranges.
    for (auto open = stack.rbegin(); open != stack.rend(); ++open) {
      if (open->profile->owner != owner || !open->profile->open) continue;
      open->wanted = true;
      return {open->profile, open->id};
    }
    return {};
  }

 protected:
  // All may throw: ORT logs the error, and no Run fails. If on_start throws, nothing follows.
  virtual void on_start() {}
  // From any thread, also while on_end runs. May return null.
  virtual std::unique_ptr<Attachment> on_event(uint64_t /*id*/) { return nullptr; }
  // Tickets still work here, so this is the place to wait for a device and drain its buffers.
  virtual void on_flush() {}
  virtual void on_end(Output& /*output*/) {}

 private:
  static Profiler& of(OrtEpProfilerImpl* self) { return *static_cast<Profiler*>(self); }

  std::shared_ptr<detail::Profile> profile() {
    const std::scoped_lock lock(mutex_);
    return profile_;
  }

  std::shared_ptr<detail::Profile> close() {
    const std::scoped_lock lock(mutex_);
    if (profile_) profile_->open = false;
    return std::move(profile_);
  }

  void start(int64_t offset_ns) {
    auto made = std::make_shared<detail::Profile>();
    made->origin_ns = now_ns() - offset_ns;
    made->owner = owner_;
    made->most_events = most_events_;
    close();
    on_start();
    const std::scoped_lock lock(mutex_);
    profile_ = std::move(made);
  }

  // This thread's stack, less the events of profiles that have ended.
  static std::vector<detail::OpenEvent>& live_events() {
    std::vector<detail::OpenEvent>& stack = detail::open_events();
    for (size_t index = stack.size(); index-- > 0;) {
      if (!stack[index].profile->open) stack.erase(stack.begin() + index);
    }
    return stack;
  }

  void start_event(uint64_t correlation_id) {
    std::vector<detail::OpenEvent>& stack = live_events();
    std::shared_ptr<detail::Profile> active = profile();
    if (!active) return;
    const uint64_t id = ++active->last_id;
    // Pushed first, so that the stack stays in step if on_event throws.
    stack.push_back({std::move(active), id, correlation_id, nullptr, now_ns()});
    stack.back().attachment = on_event(id);
  }

  void stop_event(uint64_t correlation_id, const OrtProfilingEvent* event) {
    const int64_t end_ns = now_ns();
    const std::shared_ptr<detail::Profile> active = profile();
    // Other providers' profilers may have events on the stack too.
    std::vector<detail::OpenEvent>& stack = live_events();
    // NOLINTNEXTLINE(modernize-use-ranges): C++17 has none.
    const auto found = std::find_if(stack.rbegin(), stack.rend(), [&](const auto& open) {
      return open.profile == active && open.correlation_id == correlation_id;
    });
    if (found == stack.rend()) return;
    const detail::OpenEvent open = std::move(*found);
    stack.erase(std::next(found).base());
    if (!open.wanted && !open.attachment) return;

    Parent parent = describe(event);
    parent.correlation_id = correlation_id;
    parent.start_ns = open.start_ns;
    parent.end_ns = end_ns;
    const bool kept = open.attachment && open.attachment->stop(parent);
    if (!kept && !open.wanted) return;
    const std::scoped_lock lock(active->mutex);
    if (active->parents.size() < most_events_) {
      active->parents.emplace(open.id, std::move(parent));
    } else {
      ++active->dropped;
    }
  }

  Parent describe(const OrtProfilingEvent* event) const {
    const OrtEpApi& ep = *api_.GetEpApi();
    const auto arg = [&](const char* key) {
      const char* value = nullptr;
      check(api_, ep.ProfilingEvent_GetArgValue(event, key, &value));
      return std::string(value != nullptr ? value : "");
    };
    Parent parent;
    const char* name = nullptr;
    check(api_, ep.ProfilingEvent_GetName(event, &name));
    check(api_, ep.ProfilingEvent_GetTimestampUs(event, &parent.start_us));
    check(api_, ep.ProfilingEvent_GetDurationUs(event, &parent.duration_us));
    parent.name = name;
    parent.op_name = arg("op_name");
    parent.provider = arg("provider");
    if (!parent.op_name.empty())
      parent.node = parent.name.substr(0, parent.name.rfind("_kernel_time"));
    parent.thread = thread_id();
    return parent;
  }

  void end(OrtProfilingEventsContainer* container) {
    if (!profile()) return;
    // ORT throws away every event if this callback fails, so a failed flush is only noted.
    OrtStatus* flushed = guarded(api_, [&] { on_flush(); });
    const std::string problem = flushed != nullptr ? api_.GetErrorMessage(flushed) : "";
    api_.ReleaseStatus(flushed);
    const std::shared_ptr<detail::Profile> ended = close();
    if (!ended) return;

    std::unique_lock lock(ended->mutex);
    Output output(api_, container, std::move(ended->parents), ended->origin_ns);
    const auto events = std::move(ended->events);
    const size_t dropped = ended->dropped;
    lock.unlock();
    for (const auto& [event, parent] : events) output.add(event, output.parent(parent));
    if (dropped > 0 || !problem.empty()) {
      const int64_t now = now_ns();
      output.add({"events_dropped",
                  now,
                  now,
                  {{"events", std::to_string(dropped)}, {"error", problem}},
                  {},
                  OrtProfilingEventCategory_API},
                 nullptr);
    }
    on_end(output);
    output.flush();
  }

  const OrtApi& api_;
  const void* owner_;
  size_t most_events_;
  std::mutex mutex_;
  std::shared_ptr<detail::Profile> profile_;
};

}  // namespace strobe::kit

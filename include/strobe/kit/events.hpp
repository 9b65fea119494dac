// A provider's events, and how they are put on ONNX Runtime's timeline.
#pragma once

#include <onnxruntime_c_api.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "strobe/kit/text.hpp"

#ifdef _WIN32
#include <process.h>
// Declared here, to spare the includer the macros of windows.h.
extern "C" __declspec(dllimport) unsigned long __stdcall GetCurrentThreadId();
#else
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace strobe::kit {

// As ORT numbers them in its own events.
#ifdef _WIN32
inline int32_t process_id() { return _getpid(); }
inline int32_t thread_id() { return static_cast<int32_t>(GetCurrentThreadId()); }
#else
inline int32_t process_id() { return getpid(); }
inline int32_t thread_id() { return static_cast<int32_t>(syscall(SYS_gettid)); }
#endif

// One of ORT's own events, such as a Run or a node, once it has stopped.
struct Parent {
  uint64_t correlation_id = 0;  // ORT's. It is a timestamp, and not unique.
  std::string name;
  std::string node, op_name, provider;    // Empty unless it is a node's.
  int64_t start_us = 0, duration_us = 0;  // As ORT will write them.
  int64_t start_ns = 0, end_ns = 0;       // On now_ns().
  int32_t thread = 0;
};

// Any text is allowed in it.
struct Event {
  std::string name;
  int64_t start_ns = 0, end_ns = 0;  // On now_ns().
  std::vector<std::pair<const char*, std::string>> args;
  // The names of the model's nodes whose work it is. They reach the file exactly.
  std::vector<std::string> nodes;
  OrtProfilingEventCategory category = OrtProfilingEventCategory_KERNEL;
  // Work on the host is kept inside its parent, on that thread. A device's has a track of its own.
  bool on_device = false;
};

// Turns a status into an exception.
inline void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api.GetErrorMessage(status);
  api.ReleaseStatus(status);
  throw std::runtime_error(message);
}

// Runs the body of a callback, turning whatever it throws into a status.
template <typename Body>
OrtStatus* guarded(const OrtApi& api, const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return api.CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return api.CreateStatus(ORT_FAIL, "unknown exception");
  }
}

struct Placed {
  int64_t start_us, duration_us;
};

// Measuring from the parent's start keeps the two clocks from drifting apart. Rounding both ends,
// and not the duration, keeps neighbours from overlapping.
inline Placed place(int64_t start_ns, int64_t end_ns, const Parent& parent, bool inside) {
  const auto offset_us = [&](int64_t ns) {
    const int64_t us = (ns - parent.start_ns) / 1000;
    return inside ? std::clamp<int64_t>(us, 0, std::max<int64_t>(parent.duration_us, 0)) : us;
  };
  return {parent.start_us + offset_us(start_ns), offset_us(end_ns) - offset_us(start_ns)};
}

// Where events go when the profile ends.
class Output {
 public:
  using Parents = std::unordered_map<uint64_t, Parent>;

  // `origin_ns` is when ORT's timeline starts.
  Output(const OrtApi& api, OrtProfilingEventsContainer* container, Parents parents,
         int64_t origin_ns)
      : api_(api), container_(container), parents_(std::move(parents)) {
    origin_.start_ns = origin_ns;
    origin_.thread = thread_id();
  }
  // A copy adds to the same profile, in batches of its own.
  Output(const Output& other)
      : api_(other.api_),
        container_(other.container_),
        parents_(other.parents_),
        origin_(other.origin_) {}
  Output& operator=(const Output&) = delete;
  ~Output() {
    const auto last_flush = [&] { flush(); };
    if (OrtStatus* status = guarded(api_, last_flush)) api_.ReleaseStatus(status);
  }

  // By the kit's ID. One that had not stopped when the profile ended is missing.
  const Parents& parents() const { return parents_; }
  const Parent* parent(uint64_t id) const {
    const auto found = parents_.find(id);
    return found != parents_.end() ? &found->second : nullptr;
  }

  // `parent` may be null.
  void add(const Event& event, const Parent* parent) {
    keys_.clear();
    values_.clear();
    const auto set = [&](const char* key, std::string value) {
      keys_.push_back(key);
      values_.push_back(std::move(value));
    };
    if (event.category == OrtProfilingEventCategory_KERNEL || !event.nodes.empty()) {
      set("nodes", json_array(event.nodes));
    }
    set("dur_ns", std::to_string(event.end_ns - event.start_ns));
    for (const auto& [key, value] : event.args) set(key, inert_text(value));
    if (parent != nullptr) {
      set("parent_name", inert_text(parent->name));
      set("parent_ts", std::to_string(parent->start_us));
      set("ort_correlation_id", std::to_string(parent->correlation_id));
    }
    texts_.clear();
    for (const std::string& value : values_) texts_.push_back(value.c_str());

    const Parent& anchor = parent != nullptr ? *parent : origin_;
    const Placed time =
        place(event.start_ns, event.end_ns, anchor, parent != nullptr && !event.on_device);
    const OrtEpApi& ep = *api_.GetEpApi();
    OrtProfilingEvent* made = nullptr;
    check(api_,
          ep.CreateProfilingEvent(event.category, event.on_device ? -1 : process_,
                                  event.on_device ? -1 : anchor.thread,
                                  inert_text(event.name).c_str(), time.start_us, time.duration_us,
                                  keys_.data(), texts_.data(), keys_.size(), &made));
    batch_.push_back(made);
    if (batch_.size() >= std::max(kLeastBatch, added_)) flush();
  }

  // Hands ORT what `add` has kept back. The destructor does too, but cannot report a failure.
  void flush() {
    if (batch_.empty()) return;
    OrtStatus* status = api_.GetEpApi()->ProfilingEventsContainer_AddEvents(
        container_, batch_.data(), batch_.size());
    added_ += batch_.size();
    for (OrtProfilingEvent* event : batch_) api_.GetEpApi()->ReleaseProfilingEvent(event);
    batch_.clear();
    check(api_, status);
  }

 private:
  // ORT moves every event that it has at each call, so batches must grow with their sum.
  static constexpr size_t kLeastBatch = 1024;

  const OrtApi& api_;
  OrtProfilingEventsContainer* container_;
  Parents parents_;
  Parent origin_;
  int32_t process_ = process_id();
  std::vector<OrtProfilingEvent*> batch_;
  size_t added_ = 0;
  // The args of the event at hand. Their room is kept for the next.
  std::vector<const char*> keys_, texts_;
  std::vector<std::string> values_;
};

}  // namespace strobe::kit

#include "ort/profiling/node_recorder.h"

#include <algorithm>

namespace strobe::ort {
namespace {

struct Started {
  const void* profiler;
  uint64_t id;
  int64_t time_ns;
};

// ORT's IDs collide, but its events nest on each thread.
thread_local std::vector<Started> started;

class NodeRecorder : public OrtEpProfilerImpl {
 public:
  explicit NodeRecorder(std::shared_ptr<RunScopes> runs)
      : OrtEpProfilerImpl{}, runs_(std::move(runs)) {
    using Self = OrtEpProfilerImpl*;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self self) noexcept { delete &of(self); };
    StartProfiling = [](Self, int64_t) noexcept -> OrtStatus* { return nullptr; };
    EndProfiling = [](Self, OrtProfilingEventsContainer*) noexcept -> OrtStatus* {
      return nullptr;
    };
    StartEvent = [](Self self, uint64_t id) noexcept {
      return guarded([&] { started.push_back({self, id, trace::now_ns()}); });
    };
    StopEvent = [](Self self, uint64_t id, const OrtProfilingEvent* event) noexcept {
      return guarded([&] { of(self).stop(id, event); });
    };
  }

 private:
  static NodeRecorder& of(OrtEpProfilerImpl* self) { return *static_cast<NodeRecorder*>(self); }

  void stop(uint64_t id, const OrtProfilingEvent* event) {
    const int64_t now = trace::now_ns();
    const auto found =
        std::ranges::find_if(started.rbegin(), started.rend(), [&](const Started& open) {
          return open.profiler == static_cast<OrtEpProfilerImpl*>(this) && open.id == id;
        });
    if (found == started.rend()) return;
    const int64_t start = found->time_ns;
    started.erase(std::next(found).base(), started.end());  // With those that an error left open.
    if (runs_->is_watched()) record(event, {start, now});
  }

  void record(const OrtProfilingEvent* event, trace::Interval time) {
    const OrtEpApi& api = Ort::GetEpApi();
    const auto arg = [&](const char* key, const char* otherwise) {
      const char* value = nullptr;
      Ort::ThrowOnError(api.ProfilingEvent_GetArgValue(event, key, &value));
      return std::string(value != nullptr && *value != 0 ? value : otherwise);
    };
    std::string op = arg("op_name", "");
    if (op.empty()) return;
    const char* name = nullptr;
    int64_t duration_us = 0;
    Ort::ThrowOnError(api.ProfilingEvent_GetName(event, &name));
    Ort::ThrowOnError(api.ProfilingEvent_GetDurationUs(event, &duration_us));
    // ORT stops its own clock a little before it tells us.
    time.end_ns = std::min(time.end_ns, time.start_ns + duration_us * 1000 + 999);
    const std::string_view whole = name;
    const std::string node(whole.substr(0, whole.rfind("_kernel_time")));
    runs_->add({.name = runs_->subject().outline->name_of(node),
                .op = std::move(op),
                .time = time,
                .provider = arg("provider", "unknown"),
                .input_shapes = arg("input_type_shape", "[]"),
                .output_shapes = arg("output_type_shape", "[]")});
  }

  std::shared_ptr<RunScopes> runs_;
};

}  // namespace

OrtEpProfilerImpl* make_node_recorder(std::shared_ptr<RunScopes> runs) {
  return new NodeRecorder(std::move(runs));
}

}  // namespace strobe::ort

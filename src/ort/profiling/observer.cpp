// The provider that claims nothing, and profiles the others of its session.

#include <memory>
#include <mutex>

#include "base/text.h"
#include "base/try_to.h"
#include "ort/factories.h"
#include "ort/profiling/node_recorder.h"
#include "ort/profiling/profiler.h"
#include "ort/profiling/roster.h"
#include "ort/provider/session_config.h"

namespace strobe::ort {
namespace {

constexpr const char* kObserver = "StrobeObserverExecutionProvider";

// The GPU that the provider of this name works on, if it is one of NVIDIA's.
const cuda::Gpu* gpu_of(const std::string& provider, int64_t ordinal) {
  const std::string name = lower_case(provider);
  if (name.find("cuda") == name.npos && name.find("tensorrt") == name.npos) return nullptr;
  const std::vector<cuda::Gpu>& gpus = cuda::find_gpus().gpus;
  return ordinal < std::ssize(gpus) ? &gpus[ordinal] : nullptr;
}

class Observer : public OrtEp {
 public:
  Observer(const OrtSessionOptions& session, const OrtLogger& logger) : OrtEp{} {
    // Python answers an error from CreateEp by going on without the provider, so a Run reports it.
    const Ort::Status parsed(
        guarded([&] { options_ = read_options(session_config(session), kObserver); }));
    if (!parsed.IsOK()) problem_ = parsed.GetErrorMessage();
    if (!parsed.IsOK()) warn(logger, problem_);
    runs_ = std::make_shared<RunScopes>(subject());

    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEp*) noexcept { return kObserver; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph,
                       OrtEpGraphSupportInfo*) noexcept -> OrtStatus* {
      if (of(self).is_recorded()) try_to([&] { of(self).look_at(Ort::ConstGraph(graph)); });
      return nullptr;
    };
    CreateProfiler = [](OrtEp* self, OrtEpProfilerImpl** profiler) noexcept {
      return guarded([&] {
        *profiler = of(self).is_recorded() ? make_node_recorder(of(self).runs_)
                                           : make_observing_profiler(self, of(self).options_);
      });
    };
    OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
      return guarded([&] { of(self).start_run(); });
    };
    OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool waits) noexcept -> OrtStatus* {
      of(self).runs_->end(waits);
      return nullptr;
    };
    SetDynamicOptions = [](OrtEp* self, const char* const* keys, const char* const* values,
                           size_t count) noexcept {
      return guarded([&] {
        if (of(self).is_recorded())
          take_dynamic_options({keys, count}, values, {of(self).runs_}, *of(self).outline_);
      });
    };
  }

  static Observer& of(OrtEp* self) { return *static_cast<Observer*>(self); }

 private:
  bool is_recorded() const { return !options_.record_provider.empty(); }

  Subject subject() const {
    const cuda::Gpu* gpu = gpu_of(options_.record_provider, options_.device_id);
    Json device = gpu != nullptr ? describe(*gpu) : Json::object();
    device["provider"] = options_.record_provider;
    return {.identity = std::make_shared<char>(),
            .gpu = gpu,
            .is_observed = true,
            .nvtx = options_.nvtx,
            .outline = outline_,
            .settings = {{"device", device}}};
  }

  void look_at(Ort::ConstGraph graph) {
    ImportedGraph imported = import_for_claiming(graph, kObserver);
    outline_->name_nodes(imported);
    outline_->keep(imported, nullptr);
  }

  void start_run() {
    require(problem_.empty(), "{}", problem_);
    if (is_recorded()) std::call_once(first_run_, [&] { enrol(runs_); });
    runs_->begin();
  }

  runtime::Options options_;
  std::string problem_;
  std::shared_ptr<Outline> outline_ = std::make_shared<Outline>();
  std::shared_ptr<RunScopes> runs_;
  std::once_flag first_run_;
};

}  // namespace

OrtEpFactory make_observer_factory() noexcept {
  OrtEpFactory factory = make_cpu_factory();  // For its device, which every machine has.
  factory.GetName = [](const OrtEpFactory*) noexcept { return kObserver; };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] { *provider = std::make_unique<Observer>(*options, *logger).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete &Observer::of(provider);
  };
  return factory;
}

}  // namespace strobe::ort

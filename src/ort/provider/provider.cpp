#include "ort/provider/provider.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "base/try_to.h"
#include "cuda/codegen/launch.h"
#include "ort/profiling/profiler.h"
#include "ort/profiling/roster.h"
#include "ort/provider/compute.h"
#include "ort/provider/last_declined.h"
#include "ort/provider/session_config.h"

namespace strobe::ort {
namespace {

void warn_of(const OrtLogger& logger, const std::vector<onnx::Declined>& declined) {
  constexpr size_t kMaxListed = 10;
  if (declined.empty()) return;
  const std::span listed(declined.data(), std::min(declined.size(), kMaxListed));
  warn(logger, fmt::format("Strobe declined {} node(s): {}{}", declined.size(),
                           join(listed, "; ",
                                [](const onnx::Declined& node) {
                                  return fmt::format("'{}' ({})", node.node, node.reason);
                                }),
                           listed.size() < declined.size() ? "; ..." : ""));
}

// A CPU session that plans for a GPU only settles shapes, so it speaks of that GPU.
void warn_if_only_rounds(SessionState& state) {
  const runtime::Session& session = *state.session();
  const std::optional<DType> half = named_half(session.options());
  const int planned =
      state.gpu() != nullptr ? 0 : static_cast<int>(session.options().plan_for_arch);
  if (!half ||
      (planned != 0 ? cuda::Card{planned}.has_half(*half) : session.backend().has_half(*half))) {
    return;
  }
  state.warn_once(fmt::format(
      "{} cannot multiply in {}, so that precision only rounds the numbers and saves no time; "
      "use precision=auto",
      planned != 0 ? fmt::format("sm_{}", planned) : session.backend().description(),
      session.options().precision));
}

}  // namespace

Provider::Provider(const char* name, const OrtLogger& logger)
    : OrtEp{}, name_(name), logger_(logger) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp* self) noexcept { return static_cast<const Provider*>(self)->name_; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded(
        [&] { of(self).defer_errors([&] { of(self).claim(Ort::ConstGraph(graph), *support); }); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** computes, OrtNode** context_nodes) noexcept {
    return guarded([&] {
      of(self).throw_deferred_error();
      of(self).compiler_->compile({graphs, count}, fused_nodes, computes, context_nodes);
      warn_if_only_rounds(*of(self).state_);  // A compiled model may have brought a precision.
    });
  };
  GetCompiledModelCompatibilityInfo = [](OrtEp* self, const OrtGraph*) noexcept {
    std::string& text = of(self).compatibility_;
    try_to([&] {
      text = artifact::compatibility_text(of(self).state_->session()->backend().signature());
    });
    return text.c_str();
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** computes, size_t count) noexcept {
    for (OrtNodeComputeInfo* compute : std::span(computes, count))
      delete static_cast<NodeCompute*>(compute);
  };
  control_flow_.copy = [](void* to, const void* from, int64_t bytes, void*) {
    std::memcpy(to, from, bytes);
  };
  add_control_flow_kernels(kernels_, name, control_flow_);
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = of(self).kernels_;
    return nullptr;
  };
  GetPreferredDataLayout = [](OrtEp*, OrtEpDataLayout* layout) noexcept -> OrtStatus* {
    *layout = OrtEpDataLayout_NCHW;  // Layout is the planner's choice, so ORT must not transpose.
    return nullptr;
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions* options) noexcept {
    return guarded([&] { of(self).start_run(options); });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions* options, bool waits) noexcept {
    return guarded([&] { of(self).end_run(options, waits); });
  };
  SetDynamicOptions = [](OrtEp* self, const char* const* keys, const char* const* values,
                         size_t count) noexcept {
    return guarded([&] { of(self).set_dynamic_options({keys, count}, values); });
  };
  CreateProfiler = [](OrtEp* self, OrtEpProfilerImpl** profiler) noexcept {
    const SessionState& state = *of(self).state_;
    return guarded([&] {
      *profiler = make_profiler(state.session().get(), state.gpu(), state.session()->options());
    });
  };
}

void Provider::start(const OrtSessionOptions& options, const MakeSession& make_session,
                     const cuda::Gpu* gpu) {
  last_declined().clear();
  Config config = session_config(options);
  state_->set_logger(logger_);
  // Called only while the provider is alive.
  const Warn warn_once = [this](const std::string& text) { state_->warn_once(text); };
  std::shared_ptr<runtime::Session> session;
  defer_errors([&] { session = make_session(read_options(config, name_), warn_once); });
  state_->set_session(session ? session : make_session({}, warn_once), gpu);
  control_flow_.state = state_;
  compiler_ = std::make_unique<GraphCompiler>(name_, std::move(config), state_);
  warn_if_only_rounds(*state_);
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& support) {
  const std::vector<onnx::Declined> declined = compiler_->claim(graph, support);
  if (!declined.empty()) on_declining();
  if (!declined.empty() || !last_declined().empty()) last_declined() = state_->outline().declined();
  // No Run will follow, and ORT's own error names no node.
  if (compiler_->fallback_is_disabled()) warn_of(logger_, declined);
}

void Provider::start_run(const OrtRunOptions* options) {
  throw_deferred_error();
  const char* allowed = options != nullptr
                            ? Ort::GetApi().GetRunConfigEntry(options, runtime::Deadline::kKey)
                            : nullptr;
  state_->set_deadline(allowed != nullptr ? runtime::Deadline(allowed) : runtime::Deadline());
  on_run_start();
  std::call_once(first_run_, [&] {
    if (compiler_->is_second()) return;
    warn_of(logger_, state_->outline().declined());
    enrol(state_->runs());
  });
  state_->runs()->begin();
}

void Provider::end_run(const OrtRunOptions* options, bool waits) {
  state_->set_deadline({});
  state_->runs()->end(waits);
  // ORT asks a GPU's allocator to shrink. On the host it has its own, and knows nothing of ours.
  if (options == nullptr || state_->gpu() != nullptr) return;
  const char* arenas =
      Ort::GetApi().GetRunConfigEntry(options, "memory.enable_memory_arena_shrinkage");
  if (arenas != nullptr && std::string_view(arenas).find("cpu") != std::string_view::npos)
    state_->trim();
}

void Provider::set_dynamic_options(std::span<const char* const> keys, const char* const* values) {
  throw_deferred_error();
  if (!compiler_->is_second())
    take_dynamic_options(keys, values, {state_->runs(), state_}, state_->outline());
}

void Provider::defer_errors(const std::function<void()>& body) {
  const Ort::Status status(guarded(body));
  if (!status.IsOK() && deferred_error_.empty()) deferred_error_ = status.GetErrorMessage();
}

void Provider::throw_deferred_error() const {
  require(deferred_error_.empty(), "{}", deferred_error_);
}

}  // namespace strobe::ort

#include "ort/profiling/recording.h"

#include "cuda/api/inventory.h"
#include "ort/api.h"
#include "ort/profiling/roster.h"
#include "strobe/strobe.h"

namespace strobe::ort {
namespace {

constexpr int64_t kMinBytes = 64 << 10;

trace::Recorder::Policy policy_of(const Recording::Request& request) {
  require(request.last_runs >= 0, "last_runs must be positive, not {}", request.last_runs);
  require(request.last_runs == 0 || request.path.empty(),
          "a recording either streams to a path or keeps the last runs; leave out the path, and "
          "save when there is something to keep");
  require(request.max_bytes == 0 || request.max_bytes >= kMinBytes,
          "max_bytes must be at least {}, not {}", kMinBytes, request.max_bytes);
  trace::Recorder::Policy policy{.last_runs = request.last_runs,
                                 .is_drained = request.last_runs == 0};
  if (request.max_bytes != 0) policy.max_bytes = request.max_bytes;
  return policy;
}

void describe_timing(trace::Timing timing, const Capture& capture, Json& into) {
  into["timing"] = format_as(timing);
  if (timing == trace::Timing::CudaEvents) into["timing_note"] = capture.timing_note();
}

// All that a trace says of a session but its outline.
Json settings_of(const RunScopes& session, Capture& capture) {
  Json settings{{"session", session.number()}};
  settings.update(session.subject().settings);
  const trace::Timing timing = capture.include(session.subject().gpu);
  describe_timing(session.subject().is_observed ? of_other_providers(timing) : timing, capture,
                  settings);
  return settings;
}

trace::Archive::Header header_of(const Recording::Request& request, Capture& capture,
                                 int64_t origin_ns) {
  const int64_t unix_ns =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  Json header{{"format", trace::kFormat},
              {"version", strobe_version()},
              {"commit", strobe_commit()},
              {"start_unix_ns", unix_ns - (trace::now_ns() - origin_ns)},
              {"host", host_name()},
              {"pid", process_id()},
              {"libraries", {{"onnxruntime", runtime_version()}}}};
  if (request.sessions.size() == 1) {
    header.update(request.sessions[0]->subject().outline->describe(false));
    header.update(settings_of(*request.sessions[0], capture));
  }
  // Libraries are loaded by the first Run that needs them.
  return [header, &capture] {
    Json whole = header;
    if (capture.timing() != trace::Timing::Host) {
      for (const auto& library : cuda::loaded_libraries()) {
        whole["libraries"][library.name] = library.version;
      }
    }
    return dump(whole);
  };
}

}  // namespace

Recording::Recording(const Request& request)
    : capture_(policy_of(request), request.times_steps),
      archive_(capture_.recorder(), request.path, header_of(request, capture_, origin_ns_),
               origin_ns_),
      sessions_(request.sessions.begin(), request.sessions.end()) {
  for (const std::shared_ptr<RunScopes>& session : request.sessions) listen_to(*session);
  if (request.sessions.empty() && !request.path.empty()) archive_.write_promptly();
  enrol(*this, request.sessions.empty());
}

Recording::~Recording() { withdraw(*this); }

void Recording::listen_to(RunScopes& session) {
  const Subject& subject = session.subject();
  const auto describe = [outline = subject.outline, settings = settings_of(session, capture_)] {
    Json whole = outline->describe(true);
    whole.update(settings);
    return trace::SessionLabel::Description{dump(whole), outline->workload_inputs()};
  };
  session.listen(
      {capture_.recorder(),
       std::make_shared<const trace::SessionLabel>(trace::SessionLabel{
           session.number(), capture_.include(subject.gpu), subject.is_observed, describe})});
}

void Recording::require_usable() const {
  require(is_usable(),
          "this recording belongs to the parent process; start another after the fork");
}

void Recording::require_open_flight_recorder(std::string_view purpose) const {
  require_usable();
  require(recorder()->policy().last_runs > 0,
          "only a flight recorder can {}; give last_runs, such as 50", purpose);
  require(recorder()->is_open(), "the recording has stopped; start another to {}", purpose);
}

void Recording::save_slow_runs(double above_ms, const std::filesystem::path& folder) {
  constexpr double kNeverNs = 1e18;
  require_open_flight_recorder("save itself after a slow Run");
  require(above_ms >= 0, "the bound of a slow Run must be 0 ms or more, not {}", above_ms);
  const std::scoped_lock lock(mutex_);
  require(!slow_runs_, "the recording already saves its slow Runs; start another");
  slow_runs_ = std::make_unique<trace::SlowRuns>(
      recorder(), archive_, static_cast<int64_t>(std::min(above_ms * 1e6, kNeverNs)), folder,
      [this] { capture_.collect(); });
}

std::string Recording::start_counting() {
  require_open_flight_recorder("count");
  require(!sessions_.empty(), "a recording of all sessions cannot count; name the sessions");
  const std::scoped_lock lock(mutex_);
  if (!counts_) {
    counts_ = std::make_shared<RecordingCounts>(sessions_);
    recorder()->show_to([counts = counts_](const trace::Batch& batch) { counts->add(batch); });
  }
  return dump(counts_->describe_sessions());
}

std::string Recording::describe_counts() {
  require_usable();
  capture_.collect();
  const std::scoped_lock lock(mutex_);
  require(counts_ != nullptr, "the recording does not count; call strobe_start_counting first");
  return dump(counts_->describe(recorder()->totals().losses));
}

void Recording::stop() {
  require_usable();
  withdraw(*this);
  capture_.stop();
  const std::scoped_lock lock(mutex_);
  if (slow_runs_) slow_runs_->stop();
  archive_.stop();
  const std::string problem = slow_runs_ ? slow_runs_->status().problem : "";
  require(problem.empty(), "the latest slow Run was not saved: {}", problem);
}

void Recording::save(const std::filesystem::path& path) {
  require_usable();
  archive_.save(path, [&] { capture_.collect(); });
}

std::string Recording::describe() const {
  require_usable();
  const trace::Totals totals = capture_.recorder()->totals();
  Json result{{"runs", totals.runs},
              {"steps", totals.steps},
              {"bytes", totals.bytes},
              {"peak_bytes", totals.peak_bytes},
              {"waited_ns", totals.waited_ns},
              {"dropped_steps", totals.losses.steps},
              {"dropped_records", totals.losses.records},
              {"untimed_records", totals.losses.untimed}};
  describe_timing(capture_.timing(), capture_, result);
  const std::scoped_lock lock(mutex_);
  if (slow_runs_) {
    const auto [slow_runs, saved, problem] = slow_runs_->status();
    result.update({{"slow_runs", slow_runs}, {"saved_traces", saved}, {"save_error", problem}});
  }
  return dump(result);
}

}  // namespace strobe::ort

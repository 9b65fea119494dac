#pragma once

#include <filesystem>

#include "ort/profiling/capture.h"
#include "ort/profiling/recording_counts.h"
#include "ort/profiling/run_scopes.h"
#include "trace/archive.h"
#include "trace/slow_runs.h"

namespace strobe::ort {

// Strobe's own trace of some sessions, from now until it is stopped. It may outlive them. Safe
// to use from any thread.
class Recording {
 public:
  struct Request {
    // With none, all that the process has or will have.
    std::vector<std::shared_ptr<RunScopes>> sessions;
    std::filesystem::path path;
    int64_t last_runs = 0;
    int64_t max_bytes = 0;  // 0 is the default.
    bool times_steps = true;
  };

  explicit Recording(const Request& request);
  ~Recording();

  // False in a forked child, where it must not even be destroyed.
  bool is_usable() const { return recorder()->is_usable(); }

  const std::shared_ptr<trace::Recorder>& recorder() const { return capture_.recorder(); }
  void listen_to(RunScopes& session);

  void stop();
  void save(const std::filesystem::path& path);
  // The JSON of strobe_describe_recording.
  std::string describe() const;

  // As the functions of strobe.h with these names.
  void save_slow_runs(double above_ms, const std::filesystem::path& folder);
  std::string start_counting();
  std::string describe_counts();

 private:
  void require_usable() const;
  void require_open_flight_recorder(std::string_view purpose) const;

  const int64_t origin_ns_ = trace::now_ns();
  Capture capture_;
  trace::Archive archive_;
  const std::vector<std::weak_ptr<RunScopes>> sessions_;  // Those that were named.

  mutable std::mutex mutex_;  // For the two below, each of which is set once.
  std::shared_ptr<RecordingCounts> counts_;
  std::unique_ptr<trace::SlowRuns> slow_runs_;
};

}  // namespace strobe::ort

#pragma once

#include <map>
#include <set>
#include <string>

#include "trace/record.h"
#include "trace/run_inputs.h"
#include "trace/trace_file.h"

namespace strobe::trace {

// The version of docs/trace-format.md.
inline constexpr int kFormat = 2;

// Turns batches into the events of one trace file.
class Writer {
 public:
  // `header` is a JSON object; `origin_ns` becomes time 0.
  Writer(TraceFile file, const std::string& header, int64_t origin_ns);

  void write(const Batch& batch);
  // Says until when the recording went on.
  void write_end(int64_t time_ns);
  // Puts all so far on disk.
  void flush(const Losses& losses);
  // Goes on in another file, which starts as a copy of this one and has what could not be written.
  Writer fork(TraceFile file);

 private:
  // The text that is the same for every execution of a step.
  struct StepText {
    std::string name;
    std::string args;
  };
  struct PlanText {
    SizedPlanPtr plan;
    std::string sizes;
    std::vector<StepText> steps;
  };
  struct Session {
    RunInputs inputs;
    // For each plan, the slots of its tape that the shapes of its tensors use.
    std::map<int64_t, std::vector<int>> plans;
    std::optional<Memory> memory;
  };

  // Both describe what they have not met before.
  Session& session_of(const Batch& batch);
  const PlanText& text_of(const Batch& batch, const SizedPlanPtr& plan, int32_t thread,
                          int64_t time_ns);
  std::vector<int> write_plan(const Batch& batch, const PlanLabel& plan, int32_t thread,
                              int64_t time_ns);
  void write_run(const Batch& batch, Interval time);
  void write(const Batch& batch, const StageRecord& stage);
  void write(const Batch& batch, const NodeRecord& node);
  void write(const Batch& batch, const Note& note);
  void write(const Batch& batch, const DeviceRecord& record);
  void write_flow(const DeviceRecord& record, int64_t process);
  void name_track(int64_t process, int64_t thread, const std::string& name);
  void name_thread(int32_t thread);

  // Writes up to the brace that opens `args`. `name` is JSON. Only phase "X" has a duration.
  void begin(std::string_view phase_and_category, std::string_view name, int64_t process,
             int64_t thread, Interval time);
  // The args that say whose an event is.
  void identify(const Batch& batch);
  void number(int64_t value);
  void microseconds(int64_t ns);

  std::shared_ptr<TraceFile> file_;
  int64_t origin_ns_;
  int32_t process_;
  std::string text_;
  std::map<const SizedPlan*, PlanText> plan_texts_;
  std::map<int, Session> sessions_;
  std::set<std::pair<int64_t, int64_t>> tracks_;
  int64_t flows_ = 0;
  int64_t unattributed_ = 0;
  std::pair<Losses, int64_t> losses_written_;
};

}  // namespace strobe::trace

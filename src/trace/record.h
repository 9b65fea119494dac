#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trace/clock.h"
#include "trace/label.h"

namespace strobe::trace {

// When steps began and ended, as readings of any even clock. Step i lies between marks i and i + 1.
// There are fewer than the plan has steps if the Run failed, and none if CUPTI times them.
struct StepTimes {
  std::vector<int64_t> marks;
  Interval span;  // From the first mark to `last_mark`.
  int64_t last_mark = 0;

  size_t size() const { return marks.empty() ? 0 : marks.size() - 1; }
  double ns_per_mark() const;
  Interval operator[](size_t step) const;
};

// The scratch memory that a step needs while it runs.
struct Workspace {
  size_t step;
  int64_t bytes;
};
using Workspaces = std::shared_ptr<const std::vector<Workspace>>;

// One execution of a stage.
struct StageRecord {
  SizedPlanPtr plan;
  Interval time;
  StepTimes steps;
  Workspaces workspaces;  // Null if the Run failed.
};

// One execution of a node that ORT drives: another provider's, or an If, Loop or Scan of Strobe's.
struct NodeRecord {
  std::string name;
  std::string op;
  Interval time;
  // Of another provider's. The shapes are JSON, as ORT gives them.
  std::string provider, input_shapes, output_shapes;
  // Of Strobe's, since its bodies see only slices of them.
  std::vector<NamedShape> inputs;

  int64_t footprint() const;
};

// A stretch of the user's own program.
struct Span {
  std::string name;
  std::string args;  // A JSON object.
  Interval time;
};

// Work that a steady Run does not do.
struct Note {
  const char* name;
  Interval time;
  int stage = 0;
  std::string input_shapes;  // Of kPlanNote.
  int64_t compiled = 0;      // Of kCompileNote.
  int64_t cached = 0;
  std::string step;  // Of kTuneNote, as is the choice.
  std::string choice;
};
inline constexpr const char* kPlanNote = "strobe_plan";
inline constexpr const char* kCompileNote = "strobe_compile";
inline constexpr const char* kTuneNote = "strobe_tune";

// What CUPTI reported: work on a GPU, or the call that queued or awaited it.
struct DeviceRecord {
  enum class Kind : uint8_t { Kernel, Memcpy, Memset, Call, Wait };

  Kind kind = Kind::Kernel;
  bool is_replayed = false;
  int32_t step = -1;  // In `plan`, if it is known.
  SizedPlanPtr plan;
  uint64_t launch = 0;         // The same for all records of one execution of a step.
  const char* name = nullptr;  // Lives as long as the process.
  Interval time;
  int64_t queued_ns = 0;  // A moment within the call that queued it, or 0.
  int32_t thread = 0;     // That made the call.
  uint32_t correlation = 0, gpu = 0, stream = 0;
  std::array<int32_t, 3> grid{-1, -1, -1}, block{-1, -1, -1};
  int32_t registers = 0, shared_bytes = 0;
  int64_t bytes = 0;

  bool is_call() const { return kind == Kind::Call || kind == Kind::Wait; }
  // A copy outside any step is the Run's own.
  bool lacks_step() const {
    return !is_call() && step < 0 && (kind != Kind::Memcpy || is_replayed);
  }
  const char* kind_name() const {
    return kind == Kind::Kernel ? "kernel" : kind == Kind::Memcpy ? "memcpy" : "memset";
  }
};

struct Memory {
  int64_t used = 0;
  int64_t held = 0;
  int64_t weights = 0;

  bool operator==(const Memory&) const = default;
};

// Records of one scope, which reach the recorder together. Most Runs make one batch on the host.
struct Batch {
  uint64_t tag = 0;         // The Run's number, the span's, or the ID of ORT's event.
  SessionLabelPtr session;  // A span has none.
  int32_t thread = 0;
  std::optional<Interval> run;  // In the last batch of a Run.
  std::optional<Memory> memory;
  std::string inputs;  // The JSON of a Run's shapes, if its caller gave them.
  std::shared_ptr<const Span> span;
  std::vector<StageRecord> stages;
  std::vector<NodeRecord> nodes;
  std::vector<Note> notes;
  std::vector<DeviceRecord> device;
  int64_t label_bytes = 0;  // Of the labels that were made for these records.

  // What the batches of one Run share, and no others.
  using Key = std::pair<int, uint64_t>;
  Key key() const { return {session ? session->number : 0, tag}; }
  bool is_last() const { return run || span; }
  int64_t steps() const;
  int64_t footprint() const;
};
using BatchPtr = std::shared_ptr<const Batch>;

struct Losses {
  int64_t steps = 0;    // That did not fit, or could not be timed.
  int64_t records = 0;  // Of CUPTI's, dropped by it or by us.
  int64_t untimed = 0;  // CUPTI delivered them with no time.
  int64_t foreign = 0;  // GPU work that no recorded session is known to have queued.

  bool operator==(const Losses&) const = default;
};

}  // namespace strobe::trace

#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <vector>

#include "base/process.h"
#include "trace/record.h"

namespace strobe::trace {

struct Totals {
  int64_t runs = 0;
  int64_t steps = 0;
  int64_t bytes = 0;  // Of all that was ever taken.
  int64_t peak_bytes = 0;
  int64_t waited_ns = 0;  // By Runs, for the disk.
  Losses losses;
};

// Keeps batches from any thread, under a cap on memory.
class Recorder {
 public:
  struct Policy {
    int64_t max_bytes = 64 << 20;
    int64_t max_steps = std::numeric_limits<int64_t>::max();
    // If not 0, only so many finished Runs are kept, and the oldest also make room.
    int64_t last_runs = 0;
    // Someone calls `drain`, so a Run that finds no room waits. Otherwise its records are dropped.
    bool is_drained = false;
    bool feeds_ort = false;
  };

  explicit Recorder(const Policy& policy) : policy_(policy), is_drained_(policy.is_drained) {}

  const Policy& policy() const { return policy_; }
  // In a forked child, nothing else may be asked of it.
  bool is_usable() const { return birth_.is_this_process(); }
  bool is_open() const { return open_ && is_usable(); }

  // Announces a Run, so that its batches can be told from those of one that has been forgotten.
  void begin(Batch::Key key);
  // Keeps the batch whole, or counts it as lost. Ignored once closed.
  void add(Batch&& batch);
  void count(const Losses& losses);
  // From now on the thread that ends a Run or a span calls this. Once it has been replaced, it is
  // no longer running.
  void on_finish(std::function<void()> call);
  // Until it is closed, `see` gets each batch, even one that is not kept. It is called under the
  // recorder's lock, as is the `test` below.
  void show_to(std::function<void(const Batch&)> see);
  // From now on it takes only CUPTI's records, which come late.
  void seal() { is_sealed_ = true; }
  void close();

  std::vector<BatchPtr> batches() const;
  // Calls `catch_up`, which brings the late records of the Runs that have finished, and leaves out
  // those that finish meanwhile. None is forgotten for their sake.
  std::vector<BatchPtr> whole_runs(const std::function<void()>& catch_up);
  Totals totals() const;

  // Of a flight recorder. A Run that passes `test` is pinned: it and the Runs before it are then
  // forgotten only for want of memory, until they are taken.
  void pin_if(std::function<bool(Interval run)> test);
  // False once it is closed and nothing is pinned.
  bool wait_for_pin();
  // The last Runs as they were when the oldest pin was made, with what `catch_up` brings of them.
  std::vector<BatchPtr> take_pinned(const std::function<void()>& catch_up);

  // Returns once it is half full or closed, or after `patience`. True if it is half full.
  bool wait_for_records(std::chrono::milliseconds patience);
  // Passes each batch to `take` and, unless that throws, forgets it. For one thread at a time.
  void drain(const std::function<void(const Batch&)>& take);
  // Nobody will drain it any more.
  void stop_waiting();

 private:
  struct Kept {
    std::vector<BatchPtr> batches;
    int64_t bytes = 0;
    // The value of `finishes_` that counted it, or 0 while it is running.
    int64_t finished_as = 0;
  };
  struct Finished {
    Batch::Key key;
    bool is_run;
  };

  void keep(BatchPtr batch);
  bool make_room(int64_t bytes, bool may_wait, std::unique_lock<std::mutex>& lock);
  void forget_oldest();
  void forget_surplus_runs();

  const Policy policy_;
  const Birth birth_;
  std::atomic<bool> open_ = true;
  std::atomic<bool> is_sealed_ = false;

  mutable std::mutex mutex_;
  std::condition_variable filled_, emptied_, pinned_;
  bool is_drained_;
  std::map<Batch::Key, Kept> kept_;
  std::deque<Finished> finished_;  // Oldest first; only with last_runs.
  int64_t runs_in_finished_ = 0;
  int64_t finishes_ = 0;
  int holds_ = 0;
  std::deque<int64_t> pins_;  // Values of `finishes_`. Each is one of the holds.
  std::function<bool(Interval)> should_pin_;
  std::function<void(const Batch&)> see_;
  int64_t bytes_ = 0;
  Totals totals_;

  std::mutex calling_;
  std::atomic<bool> has_call_ = false;
  std::function<void()> on_finish_;
};

// One who wants the records of a session.
struct Listener {
  std::shared_ptr<Recorder> recorder;
  SessionLabelPtr session;
};

}  // namespace strobe::trace

#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "ort/profiling/capture.h"
#include "ort/profiling/outline.h"

namespace strobe::ort {

class OpenRun;

// A session as recordings see it, whoever runs its nodes.
struct Subject {
  // What its scopes and watches compare.
  std::shared_ptr<const void> identity;
  const cuda::Gpu* gpu = nullptr;  // Null on the CPU.
  bool is_observed = false;
  bool nvtx = false;
  std::shared_ptr<const Outline> outline;
  // The members `device` and `options` of its description.
  Json settings;
  std::function<std::optional<trace::Memory>()> memory;  // May be empty.
};

// The member `device` for a GPU.
Json describe(const cuda::Gpu& gpu);

// Numbers a session's Runs, and opens a scope around each for the recorders that listen. With none,
// a Run costs it one atomic addition. Only `listen` throws.
class RunScopes {
 public:
  explicit RunScopes(Subject subject);
  ~RunScopes();

  const Subject& subject() const { return subject_; }
  // Unique in the process, from 1.
  int number() const { return number_; }

  // From the next Run on, until the recorder is closed.
  void listen(trace::Listener listener);
  bool is_watched() const { return open_runs_ > 0 && has_listeners_; }

  // Both on the Run's thread. `waits` is whether the Run ends by waiting for its stream.
  void begin() noexcept;
  void end(bool waits) noexcept;

  // Gives the node to the recorders of this thread's Run.
  void add(const trace::NodeRecord& node) noexcept;

  // With ORT_PARALLEL a stage runs on a thread of ORT's pool, which says nothing of the Run. While
  // this lives, such a thread's work counts for the latest Run to have begun.
  class Stray {
   public:
    explicit Stray(RunScopes& runs) noexcept;
    ~Stray();

   private:
    std::list<CapturedScope> scopes_;
  };

 private:
  using Listeners = std::vector<trace::Listener>;
  std::unique_lock<std::mutex> lock_if_possible();
  std::shared_ptr<const Listeners> listeners();
  void finish(OpenRun& run) noexcept;
  const void* identity() const { return subject_.identity.get(); }

  const Subject subject_;
  const int number_;
  const Birth birth_;
  std::atomic<uint64_t> runs_ = 0;
  std::atomic<int> open_runs_ = 0;  // Of those that are watched.
  std::atomic<bool> has_listeners_ = false;
  std::mutex mutex_;
  std::shared_ptr<const Listeners> listeners_;
};

// The JSON of the shapes in this thread's next Run, for a session that cannot see them.
void set_next_inputs(std::string json);

}  // namespace strobe::ort

#include "ort/profiling/run_scopes.h"

#include <algorithm>
#include <utility>

#include "base/try_to.h"
#include "cuda/runtime/stream.h"
#include "trace/nvtx.h"

namespace strobe::ort {
namespace {

thread_local int runs_on_this_thread = 0;
thread_local std::string next_inputs;
std::atomic<int> session_count = 0;

bool is_open(const trace::Listener& listener) { return listener.recorder->is_open(); }

}  // namespace

// What a provider keeps on a Run's thread from OnRunStart to OnRunEnd. An exception within ORT
// skips the end. What is left then goes when its owner next asks on that thread, when any provider
// asks there after the owner has gone, or with the thread.
class OpenRun : public ThreadStacked<OpenRun> {
 public:
  explicit OpenRun(const std::shared_ptr<const void>& owner) : owner_(owner.get()), life_(owner) {
    struct Closer {
      ~Closer() {
        while (innermost() != nullptr) delete innermost();
      }
    };
    thread_local const Closer at_thread_end;
  }

  // The owner's Run on this thread, or null. The owner releases a new one to leave it open.
  static std::unique_ptr<OpenRun> take(const void* owner) noexcept {
    for (OpenRun* next = innermost(); next != nullptr;) {
      OpenRun* run = std::exchange(next, next->outer());
      if (run->life_.expired()) {
        delete run;
      } else if (run->owner_ == owner) {
        return std::unique_ptr<OpenRun>(run);
      }
    }
    return nullptr;
  }

  std::optional<trace::NvtxRange> range;
  std::list<CapturedScope> scopes;
  int64_t start_ns = 0;

 private:
  const void* owner_;
  std::weak_ptr<const void> life_;
};

Json describe(const cuda::Gpu& gpu) {
  return {{"kind", "cuda"},
          {"name", gpu.name},
          {"ordinal", gpu.ordinal},
          {"architecture", gpu.architecture},
          {"multiprocessors", gpu.multiprocessors},
          {"clock_khz", gpu.clock_khz},
          {"memory_clock_khz", gpu.memory_clock_khz},
          {"memory_bus_bits", gpu.memory_bus_bits},
          {"resident_threads", gpu.resident_threads},
          {"resident_blocks", gpu.resident_blocks},
          {"registers", gpu.registers},
          {"shared_bytes", gpu.shared_bytes},
          {"reserved_shared_bytes", gpu.reserved_shared_bytes}};
}

void set_next_inputs(std::string json) { next_inputs = std::move(json); }

RunScopes::RunScopes(Subject subject) : subject_(std::move(subject)), number_(++session_count) {}

RunScopes::~RunScopes() { OpenRun::take(identity()); }

// In a forked child, a thread that is gone may hold it. The session then goes unrecorded.
std::unique_lock<std::mutex> RunScopes::lock_if_possible() {
  return birth_.is_this_process() ? std::unique_lock(mutex_)
                                  : std::unique_lock(mutex_, std::try_to_lock);
}

void RunScopes::listen(trace::Listener listener) {
  const auto lock = lock_if_possible();
  if (!lock) return;
  Listeners all = listeners_ ? *listeners_ : Listeners{};
  all.push_back(std::move(listener));
  listeners_ = std::make_shared<const Listeners>(std::move(all));
  has_listeners_ = true;
}

std::shared_ptr<const RunScopes::Listeners> RunScopes::listeners() {
  if (!has_listeners_) return nullptr;
  const auto lock = lock_if_possible();
  if (!lock) return nullptr;
  if (!std::ranges::all_of(*listeners_, is_open)) {
    Listeners open = *listeners_;
    std::erase_if(open, std::not_fn(is_open));
    has_listeners_ = !open.empty();
    listeners_ = std::make_shared<const Listeners>(std::move(open));
  }
  return listeners_;
}

void RunScopes::begin() noexcept {
  if (const std::unique_ptr<OpenRun> abandoned = OpenRun::take(identity())) {
    --runs_on_this_thread;
    finish(*abandoned);
  }
  const uint64_t number = ++runs_;
  ++runs_on_this_thread;
  if (!has_listeners_ && !subject_.nvtx) return;
  try_to([&] {
    auto run = std::make_unique<OpenRun>(subject_.identity);
    if (subject_.nvtx) run->range.emplace("run", number);
    if (const std::shared_ptr<const Listeners> all = listeners()) {
      for (const trace::Listener& listener : *all) {
        listener.recorder->begin({number_, number});
        trace::Scope& scope = run->scopes.emplace_back(listener, identity(), number).scope;
        if (subject_.is_observed) scope.set_inputs(next_inputs);
      }
    }
    if (subject_.is_observed) next_inputs.clear();
    ++open_runs_;
    run.release()->start_ns = trace::now_ns();
  });
}

void RunScopes::end(bool waits) noexcept {
  --runs_on_this_thread;
  const std::unique_ptr<OpenRun> run = OpenRun::take(identity());
  if (!run) return;
  // ORT waits only after this call, and that time is the Run's. It also reports what went wrong.
  if (waits && subject_.gpu != nullptr && !subject_.is_observed)
    try_to([&] { cuda::Stream::wait_for_this_thread(*subject_.gpu); });
  finish(*run);
}

void RunScopes::finish(OpenRun& run) noexcept {
  --open_runs_;
  try_to([&] {
    const trace::Interval time{run.start_ns, trace::now_ns()};
    const std::optional<trace::Memory> memory = subject_.memory ? subject_.memory() : std::nullopt;
    for (CapturedScope& captured : run.scopes) captured.scope.finish(time, memory);
  });
}

void RunScopes::add(const trace::NodeRecord& node) noexcept {
  const Stray stray(*this);
  try_to([&] {
    trace::Scope::for_each(identity(), [&](trace::Scope& scope) {
      if (!scope.recorder()->policy().feeds_ort) scope.add(node);
    });
  });
}

RunScopes::Stray::Stray(RunScopes& runs) noexcept {
  if (runs.open_runs_ == 0 || runs_on_this_thread > 0) return;
  try_to([&] {
    if (const std::shared_ptr<const Listeners> all = runs.listeners()) {
      for (const trace::Listener& listener : *all) {
        scopes_.emplace_back(listener, runs.identity(), runs.runs_);
      }
    }
  });
}

RunScopes::Stray::~Stray() {
  for (CapturedScope& captured : scopes_) try_to([&] { captured.scope.finish(); });
}

}  // namespace strobe::ort

#include "cuda/cupti/hub.h"

#include <array>
#include <condition_variable>
#include <cstdlib>
#include <limits>
#include <thread>

#include "base/try_to.h"
#include "cuda/api/cupti.h"
#include "cuda/cupti/attribution.h"
#include "cuda/cupti/buffers.h"
#include "cuda/cupti/other_clients.h"

namespace strobe::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto kFlushPeriod = 100ms;
// How long a buffer that holds other sessions' unfinished kernels is waited for.
constexpr auto kPatience = 250ms;
// Callers are kept for this long beyond the oldest buffer that CUPTI holds, and at most so long.
constexpr int64_t kGraceNs = 2'000'000'000;
constexpr int64_t kLongestNs = 30'000'000'000;

// CUPTI reports a pushed ID only beside the record of a call. The other kind of kernel record would
// make the GPU run one kernel at a time.
constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                            CUPTI_ACTIVITY_KIND_DRIVER,
                            CUPTI_ACTIVITY_KIND_RUNTIME,
                            CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMSET,
                            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};

std::atomic<uint64_t> epoch = 0;

class Hub {
 public:
  static Hub& instance() {
    static Hub& hub = *new Hub;
    return hub;
  }

  bool is_usable() const { return birth_.is_this_process() && !is_exiting_; }

  void join(const std::shared_ptr<trace::Recorder>& recorder) {
    const std::scoped_lock lifecycle(lifecycle_);
    require(!is_exiting_, "the process is exiting");
    if (epoch == 0) start();
    const std::scoped_lock lock(mutex_);
    recorders_.push_back(recorder);
  }

  void leave(const std::shared_ptr<trace::Recorder>& recorder) {
    const std::scoped_lock lifecycle(lifecycle_);
    try_to([&] { collect(); });
    if (recorders_.size() == 1) stop();
    const std::scoped_lock lock(mutex_);
    std::erase(recorders_, recorder);
  }

  // Forcing a flush costs the times of unfinished kernels, so it comes last.
  void collect() {
    if (is_displaced()) return;
    const int64_t asked_ns = trace::now_ns();
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (flush(0) < asked_ns) {
      if (std::chrono::steady_clock::now() > deadline) {
        flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
        return;
      }
      std::this_thread::sleep_for(1ms);
    }
  }

 private:
  void start() {
    const Cupti& api = cupti();
    const std::optional<bool> is_busy = is_other_tracing({});
    require(!is_busy.value_or(false),
            "another profiler is tracing with CUPTI; stop torch.profiler to trace kernels");
    const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
    const CUptiResult subscribed = api.Subscribe(&subscriber_, ignore, nullptr);
    is_subscribed_ = subscribed == CUPTI_SUCCESS;
    // Tracing needs no subscription, so one that is known to be idle is no obstacle.
    const bool is_left_over = subscribed == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED &&
                              is_busy.has_value() && !is_tool_injected();
    if (!is_left_over) check(subscribed, "start");
    epoch = ++epochs_;
    try {
#ifndef _WIN32  // There, the other threads are gone before a library's handlers run.
      // Registered after CUPTI's own, so that it runs before them.
      [[maybe_unused]] static const int registered = std::atexit([] { instance().exit(); });
#endif
      clock_ = {};
      sample_clock();
      enable_records();
      is_stopping_ = false;
      flusher_ = std::thread([this] { keep_flushing(); });
    } catch (...) {
      stop();
      throw;
    }
  }

  static void enable_records() {
    ActivityBuffers::instance().register_callbacks();  // Another client may have replaced them.
    for (const CUpti_ActivityKind kind : kKinds)
      check(cupti().ActivityEnable(kind), "start tracing");
  }

  // Whether another client has begun to trace since, and so has the buffers.
  static bool is_displaced() {
    return is_other_tracing({kKinds.begin(), kKinds.end()}).value_or(false);
  }

  // One that has come and gone has switched all records off.
  static void resume_if_silenced() {
    const auto kinds = enabled_kinds();
    if (!kinds || !kinds->empty()) return;
    ActivityBuffers::instance().give_up_on_lent();
    enable_records();
  }

  void stop() {
    if (epoch.exchange(0) == 0) return;
    stop_flusher();
    const Cupti& api = cupti();
    try_to([&] {
      if (is_displaced()) return;  // The records are the other client's to end.
      for (const CUpti_ActivityKind kind : kKinds) api.ActivityDisable(kind);
      flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    });
    if (is_subscribed_) api.Unsubscribe(subscriber_);
    ActivityBuffers::instance().give_up_on_lent();
    const std::scoped_lock lock(mutex_);
    forget_before(std::numeric_limits<int64_t>::max());
  }

  // A leaked session may still be traced. Nothing may call CUPTI once that has begun to unload.
  void exit() {
    if (!is_usable()) return;
    const std::scoped_lock lifecycle(lifecycle_);
    is_exiting_ = true;
    epoch = 0;
    stop_flusher();
  }

  void keep_flushing() {
    std::unique_lock lock(flusher_mutex_);
    while (!wake_.wait_for(lock, kFlushPeriod, [&] { return is_stopping_; })) {
      try_to([&] { flush(0); });
      try_to(resume_if_silenced);
    }
  }

  void stop_flusher() {
    {
      const std::scoped_lock lock(flusher_mutex_);
      is_stopping_ = true;
    }
    wake_.notify_all();
    if (flusher_.joinable()) flusher_.join();
  }

  // No timestamp callback is installed, since that would change the clock for every other client.
  void sample_clock() {
    kit::ClockMap sampled = clock_;
    sampled.sample([] {
      uint64_t now = 0;
      check(cupti().GetTimestamp(&now), "read its clock");
      return now;
    });
    clock_ = sampled;
  }

  // Returns the moment up to which every record has been delivered.
  int64_t flush(uint32_t flag) {
    const std::scoped_lock lock(mutex_);
    const Cupti& api = cupti();
    ActivityBuffers& buffers = ActivityBuffers::instance();
    api.ActivityFlushAll(flag);  // If that fails, the buffers show as withheld.
    const int64_t delivered_ns = buffers.delivered_until_ns();
    std::vector<ActivityBuffers::Filled> filled = buffers.take_filled();
    try_to([&] { sample_clock(); });

    Parsed parsed;
    for (auto& [words, valid_bytes] : filled) {
      parser_.parse({reinterpret_cast<uint8_t*>(words.data()), valid_bytes}, clock_, parsed);
    }
    size_t dropped = 0;
    api.ActivityGetNumDroppedRecords(nullptr, 0, &dropped);
    // Whose they were is unknown.
    tell_all({.records = static_cast<int64_t>(dropped) + parsed.unreadable});
    const int64_t now = trace::now_ns();
    attribution_.add(std::move(parsed), now);
    forget_before(std::max(delivered_ns - kGraceNs, now - kLongestNs));
    return delivered_ns;
  }

  void forget_before(int64_t time_ns) {
    tell_all({.foreign = attribution_.forget_before(time_ns)});
    callers().forget_closed_before(time_ns);
  }

  void tell_all(const trace::Losses& losses) {
    if (losses == trace::Losses{}) return;
    for (const auto& recorder : recorders_) recorder->count(losses);
  }

  const Birth birth_;
  std::atomic<bool> is_exiting_ = false;

  std::mutex lifecycle_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  bool is_subscribed_ = false;
  uint64_t epochs_ = 0;
  std::thread flusher_;

  std::mutex flusher_mutex_;
  std::condition_variable wake_;
  bool is_stopping_ = false;

  // Held across a flush. CUPTI's callbacks never take it.
  std::mutex mutex_;
  std::vector<std::shared_ptr<trace::Recorder>> recorders_;  // Changed under both locks.
  kit::ClockMap clock_;
  ActivityParser parser_;
  Attribution attribution_{callers()};
};

}  // namespace

Subscription::Subscription(std::shared_ptr<trace::Recorder> recorder)
    : recorder_(std::move(recorder)) {
  cupti();  // Throws in a forked child, where the hub's locks may be held for ever.
  Hub::instance().join(recorder_);
}

Subscription::~Subscription() {
  if (Hub::instance().is_usable()) try_to([&] { Hub::instance().leave(recorder_); });
}

void Subscription::collect() noexcept {
  if (Hub::instance().is_usable()) try_to([&] { Hub::instance().collect(); });
}

uint64_t tracing_epoch() { return epoch.load(std::memory_order_relaxed); }

Callers& callers() {
  static Callers& all = *new Callers;
  return all;
}

}  // namespace strobe::cuda

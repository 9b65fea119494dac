#pragma once

#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "records.h"

namespace sim::cupti {

// What a test can ask for, through sim_cupti_set.
struct Mischief {
  int64_t busy = 0;          // A tool such as Nsight has subscribed.
  int64_t drop_every = 0;    // Of the records of GPU work.
  int64_t untime_every = 0;  // Likewise.
  int64_t clock_rate = 1;    // Ticks in a nanosecond, as with another client's timestamp callback.
};

// CUPTI's activity API. It delivers only when flushed: the newest buffer first, with its records
// backwards, and the records of calls one flush later than it could.
class Activities final : public Tracer {
 public:
  static Activities& instance();

  void called(const char* function, uint32_t correlation, int64_t start_ns,
              int64_t end_ns) override;
  Finish issued(const Activity& activity, const Issue& issue) override;

  void flush(bool is_forced);
  uint64_t timestamp(int64_t steady_ns) const;

  // Guards all below. The client's callbacks run under it, and the driver's lock comes before it.
  std::mutex mutex;
  Mischief mischief;
  std::set<CUpti_ActivityKind> enabled;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  size_t dropped = 0;

  // This thread's external correlation IDs.
  static std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>>& marks();

 private:
  struct Buffer {
    uint8_t* data = nullptr;
    size_t size = 0;
    size_t used = 0;
    bool is_for_calls = false;
    bool is_sealed = false;
    std::vector<RecordPtr> records;
  };

  bool add(const RecordPtr& record, bool is_call);

  std::list<Buffer> buffers_;  // Newest first.
  int64_t works_ = 0;
};

}  // namespace sim::cupti

#pragma once

#include <unordered_map>
#include <vector>

#include "cuda/cupti/callers.h"
#include "cuda/cupti/parser.h"

namespace strobe::cuda {

// Joins CUPTI's records to their callers, and gives them to those callers' recorders. Records come
// in any order, so one waits until the mark of its call has come too. For one thread at a time.
class Attribution {
 public:
  explicit Attribution(Callers& callers) : callers_(callers) {}

  void add(Parsed parsed, int64_t now_ns);
  // Gives up on what came before this moment. Returns how much GPU work that leaves ownerless.
  int64_t forget_before(int64_t time_ns);

 private:
  struct Call {
    uint64_t mark;
    int64_t came_ns;
    int64_t middle_ns = 0;
  };
  struct Waiting {
    Activity activity;
    int64_t came_ns;
  };

  Call* call_of(const Activity& activity);

  Callers& callers_;
  std::unordered_map<uint32_t, Call> calls_;  // By correlation ID.
  std::vector<Waiting> waiting_;
};

}  // namespace strobe::cuda

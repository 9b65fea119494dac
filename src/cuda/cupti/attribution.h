#pragma once

#include <unordered_map>
#include <vector>

#include "cuda/cupti/origins.h"
#include "cuda/cupti/parser.h"

namespace strobe::cuda {

// Joins CUPTI's records to their origins, and gives them to those origins' recorders. Records come
// in any order, so one waits until the mark of its call has come too. For one thread at a time.
class Attribution {
 public:
  explicit Attribution(Origins& origins) : origins_(origins) {}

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

  Origins& origins_;
  std::unordered_map<uint32_t, Call> calls_;  // By correlation ID.
  std::vector<Waiting> waiting_;
};

}  // namespace strobe::cuda

#pragma once

#include "base/block.h"

namespace strobe::cpu {

// Memory for the packed weights of one plan. Most are smaller than a huge page, and so would each
// lie in small ones, whose translation slows a Run that streams through them all. Here they share.
class WeightPages {
 public:
  // It expects to be asked for at most so many bytes.
  explicit WeightPages(int64_t total) : expected_(total) {}

  Block allocate(int64_t bytes);

 private:
  int64_t expected_;
  Block chunk_;
  int64_t used_ = 0, capacity_ = 0;
};

}  // namespace strobe::cpu

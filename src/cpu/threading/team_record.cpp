#include "cpu/threading/team_record.h"

#include <algorithm>

namespace strobe::cpu {

void TeamRecord::add(Clock::duration saved, Clock::duration lost, Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  if (is_resting(now)) return;
  credit_ = std::min(credit_ + saved - lost, kMaxCredit);
  if (credit_ == kMaxCredit) next_rest_ = kFirstRest;
  if (credit_ >= Clock::duration::zero()) return;
  credit_ = {};
  rest_end_ = now + next_rest_;
  next_rest_ = std::min(next_rest_ * kRestGrowth, kLongestRest);
}

}  // namespace strobe::cpu

#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

namespace strobe::cpu {

// Whether a session's threads have lately been of use. One that has lost its core holds up a step
// for a whole time slice, and ORT's pool spins on a core that the Run may need. When that has cost
// more than the threads have saved, Runs do without them for a while. Safe to use from any thread.
class TeamRecord {
 public:
  using Clock = std::chrono::steady_clock;

  bool is_resting(Clock::time_point now) const { return now < rest_end_.load(); }

  void add(Clock::duration saved, Clock::duration lost, Clock::time_point now);

 private:
  // A few time slices, which even a quiet machine takes now and then.
  static constexpr Clock::duration kMaxCredit = std::chrono::milliseconds(20);
  // Trying the threads again can cost tens of milliseconds, so the rests grow.
  static constexpr Clock::duration kFirstRest = std::chrono::milliseconds(100);
  static constexpr Clock::duration kLongestRest = std::chrono::seconds(4);
  static constexpr int kRestGrowth = 8;

  std::mutex mutex_;
  Clock::duration credit_ = kMaxCredit;
  Clock::duration next_rest_ = kFirstRest;
  std::atomic<Clock::time_point> rest_end_{Clock::time_point::min()};
};

}  // namespace strobe::cpu

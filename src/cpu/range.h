#pragma once

#include <atomic>

#include "cpu/microkernels.h"

namespace strobe::cpu {

// The minimum and maximum of a step's results, which its threads add to while they have them in the
// cache. A NaN makes both that.
class Range {
 public:
  void include(const Microkernels& microkernels, const float* results, int64_t stride, int64_t rows,
               int64_t columns) {
    const Extremes found = microkernels.find_extremes(results, stride, rows, columns);
    if (found.has_nan) has_nan_ = true;
    for (float low = low_; found.low < low && !low_.compare_exchange_weak(low, found.low);)
      continue;
    for (float high = high_; found.high > high && !high_.compare_exchange_weak(high, found.high);)
      continue;
  }

  float extreme(ir::ScalarOp op) const {
    if (has_nan_) return std::numeric_limits<float>::quiet_NaN();
    // Which of two zeros came first depends on the threads, so the sign goes.
    return (op == ir::ScalarOp::Min ? low_ : high_) + 0.0F;
  }

 private:
  std::atomic<float> low_ = kInfinity, high_ = -kInfinity;
  std::atomic<bool> has_nan_ = false;
};

}  // namespace strobe::cpu

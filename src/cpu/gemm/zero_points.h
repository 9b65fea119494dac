#pragma once

#include "cpu/bound_step.h"

namespace strobe::cpu {

// Those of a contraction of bytes, whose microkernel takes a left side of the type `taken` and a
// signed right side. Codes of the other signedness have their top bit inverted, and so are 128 off.
class BoundZeroPoints {
 public:
  BoundZeroPoints() = default;
  BoundZeroPoints(const plan::Contraction& call, DType taken, const Binding& binding) {
    constexpr int32_t kTopBit = 128;
    const auto& [left, right] = call.quantized;
    if (!left || !right) return;
    left_ = {left->zero, binding};
    right_ = {right->zero, binding};
    left_code_ = static_cast<int32_t>(left->zero_code);
    left_shift_ = left->codes == taken ? 0 : taken == DType::U8 ? kTopBit : -kTopBit;
    right_shift_ =
        static_cast<int32_t>(right->zero_code) - (right->codes == DType::U8 ? kTopBit : 0);
  }

  bool flips() const { return left_shift_ != 0; }
  bool has_right() const { return right_.buffer != ir::kAbsent || right_shift_ != 0; }

  // The left side's zero point as it lies in memory, which a convolution pads with.
  int32_t padding(const Launch& launch) const {
    if (left_.buffer == ir::kAbsent) return left_code_;
    return left_.type == DType::U8 ? *left_.in<uint8_t>(launch) : *left_.in<int8_t>(launch);
  }

  // With no sums yet.
  ZeroPoints from(const Launch& launch, int64_t channel) const {
    return {.left = padding(launch) + left_shift_,
            .right = right_.in<int32_t>(launch, channel),
            .right_shift = right_shift_};
  }

 private:
  Place left_, right_;
  int32_t left_code_ = 0, left_shift_ = 0, right_shift_ = 0;
};

}  // namespace strobe::cpu

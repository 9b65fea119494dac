#pragma once

#include <functional>
#include <span>

#include "cpu/microkernels.h"
#include "runtime/backend.h"

namespace strobe::cpu {

// What a step may use while it runs.
struct Launch {
  std::span<std::byte* const> buffers;
  const runtime::Queue& queue;
  Scratch& workspace;
};

// A step with its sizes settled.
using BoundStep = std::function<void(const Launch&)>;

struct PackedWeights;
struct RightSides;

// What is known when a step is bound.
struct Binding {
  const plan::Plan& plan;
  ir::TapeValues values;
  const Routines& routines;
  const PackedWeights& weights;
  bool allows_winograd;

  // Null unless the sides are a weight that has been packed.
  const std::byte* packed(const RightSides& sides) const;
  int64_t operator()(ir::Size size) const { return size.in(values); }
};

// The start of an access to floats.
struct Place {
  Place() = default;
  Place(const plan::Access& access, const Binding& size)
      : buffer(access.buffer), offset(size(access.address.offset)) {}

  // Null if there is no access.
  float* in(const Launch& launch, int64_t further = 0) const {
    return buffer == ir::kAbsent
               ? nullptr
               : reinterpret_cast<float*>(launch.buffers[buffer]) + offset + further;
  }

  int buffer = ir::kAbsent;
  int64_t offset = 0;
};

// A plan::Finish with its sizes settled.
class BoundFinish {
 public:
  BoundFinish(const plan::Finish& finish, const Binding& size)
      : scale_(finish.scale.value_or(plan::Access{}), size),
        bias_(finish.bias.value_or(plan::Access{}), size),
        addend_(finish.addend.value_or(plan::Access{}), size),
        low_(finish.low),
        high_(finish.high) {}

  // For the results from this channel on, which lie `offset` floats into the output.
  Epilogue at(const Launch& launch, int64_t channel, int64_t offset) const {
    return {scale_.in(launch, channel), bias_.in(launch, channel), addend_.in(launch, offset), low_,
            high_};
  }

 private:
  Place scale_, bias_, addend_;
  float low_, high_;
};

}  // namespace strobe::cpu

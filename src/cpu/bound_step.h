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
  const Microkernels& microkernels;
  const PackedWeights& weights;
  bool allows_winograd;
  runtime::Choices& choices;

  // Null unless the sides are a weight that has been packed.
  const std::byte* packed(const RightSides& sides) const;
  int64_t operator()(ir::Size size) const { return size.in(values); }
};

// The start of an access to floats.
struct Place {
  Place() = default;
  Place(const plan::Access& access, const Binding& binding)
      : buffer(access.buffer), offset(binding(access.address.offset)) {}

  // Null if there is no access.
  float* in(const Launch& launch, int64_t further = 0) const {
    return buffer == ir::kAbsent
               ? nullptr
               : reinterpret_cast<float*>(launch.buffers[buffer]) + offset + further;
  }

  int buffer = ir::kAbsent;
  int64_t offset = 0;
};

}  // namespace strobe::cpu

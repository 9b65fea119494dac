#pragma once

#include <functional>
#include <span>

#include "cpu/range.h"
#include "runtime/backend.h"

namespace strobe::cpu {

// What a step may use while it runs.
struct Launch {
  std::span<std::byte* const> buffers;
  const runtime::Queue& queue;
  Scratch& workspace;
  Range* range = nullptr;  // If given, a contraction or an attention includes its results.
};

// A step with its sizes settled.
using BoundStep = std::function<void(const Launch&)>;

// A convolution, for some lines of its output and on the calling thread. They count through the
// batch.
using BoundLines = std::function<void(const Launch&, int64_t first, int64_t end)>;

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
  DType type_of(const plan::Access& access) const { return plan.buffers[access.buffer].type; }
};

// The start of an access.
struct Place {
  Place() = default;
  Place(const plan::Access& access, const Binding& binding)
      : buffer(access.buffer), offset(binding(access.address.offset)) {
    if (buffer == ir::kAbsent) return;
    type = binding.type_of(access);
    element_bytes = byte_size(type);
  }
  Place(const std::optional<plan::Access>& access, const Binding& binding)
      : Place(access.value_or(plan::Access{}), binding) {}

  // Null if there is no access. `further` counts elements.
  template <typename T = float>
  T* in(const Launch& launch, int64_t further = 0) const {
    if (buffer == ir::kAbsent) return nullptr;
    return reinterpret_cast<T*>(launch.buffers[buffer] + (offset + further) * element_bytes);
  }

  int buffer = ir::kAbsent;
  DType type = DType::F32;
  int64_t offset = 0, element_bytes = 0;
};

}  // namespace strobe::cpu

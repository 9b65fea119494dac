#pragma once

#include <vector>

#include "base/transformed.h"
#include "cpu/bound_step.h"

namespace strobe::cpu {

// A routine's operand or result with its sizes settled.
struct Operand {
  Operand(const plan::Operand& operand, const Binding& binding)
      : buffer(operand.buffer),
        type(buffer == ir::kAbsent ? DType::U8 : binding.plan.buffers[buffer].type),
        offset(binding(operand.offset) * byte_size(type)),
        stride(binding(operand.stride)),
        shape(resolve(operand.shape, binding.values)) {}

  // Null if it is empty.
  template <typename T = std::byte>
  T* in(const Launch& launch) const {
    return buffer == ir::kAbsent ? nullptr : reinterpret_cast<T*>(launch.buffers[buffer] + offset);
  }

  int buffer;
  DType type;
  int64_t offset;  // In bytes.
  int64_t stride;  // In elements.
  std::vector<int64_t> shape;
};

inline std::vector<Operand> settle(const std::vector<plan::Operand>& operands,
                                   const Binding& binding) {
  return transformed(operands, [&](const plan::Operand& each) { return Operand(each, binding); });
}

}  // namespace strobe::cpu

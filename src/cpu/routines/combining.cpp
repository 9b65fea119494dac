// The routines that combine elements one after another: Scan and Scatter.

#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/error.h"
#include "cpu/reduction_microkernels.h"
#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

using ir::ScalarOp;

// to[i] = op(to[i], from[i]).
using Combine = void (*)(std::byte* to, const std::byte* from, int64_t count);

template <ScalarOp Op, typename T>
T combined(T a, T b) {
  // Unsigned, so that integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (Op == ScalarOp::Add) return static_cast<T>(Wide(a) + Wide(b));
  if constexpr (Op == ScalarOp::Mul) return static_cast<T>(Wide(a) * Wide(b));
  return (Op == ScalarOp::Min ? b < a : a < b) || std::isnan(b) ? b : a;
}

template <ScalarOp Op, typename T>
void combine(std::byte* to, const std::byte* from, int64_t count) {
  auto* totals = reinterpret_cast<T*>(to);
  for (int64_t i = 0; i < count; ++i)
    totals[i] = combined<Op>(totals[i], reinterpret_cast<const T*>(from)[i]);
}

template <typename T>
Combine combine_for(ScalarOp op) {
  if (op == ScalarOp::Add) return combine<ScalarOp::Add, T>;
  if (op == ScalarOp::Mul) return combine<ScalarOp::Mul, T>;
  return op == ScalarOp::Min ? combine<ScalarOp::Min, T> : combine<ScalarOp::Max, T>;
}

Combine find_combine(ScalarOp op, DType type) {
  switch (type) {
    case DType::Bool: return combine_for<uint8_t>(op);
    case DType::I32: return combine_for<int32_t>(op);
    case DType::I64: return combine_for<int64_t>(op);
    case DType::U64: return combine_for<uint64_t>(op);
    case DType::F32: return combine_for<float>(op);
    case DType::F64: return combine_for<double>(op);
    default: fail("internal error: the CPU device does not compute in {}", type);
  }
}

int64_t product(auto first, auto end) {
  return std::accumulate(first, end, int64_t{1}, std::multiplies());
}

}  // namespace

BoundStep bind_routine(const ir::Scan& scan, const plan::RoutineCall& call,
                       const Binding& binding) {
  const Operand input(call.operands[0], binding);
  const Operand out(call.result, binding);
  const auto axis = out.shape.begin() + scan.axis;
  const int64_t outer = product(out.shape.begin(), axis);
  const int64_t inner = product(axis + 1, out.shape.end());
  const int64_t line = *axis * inner;
  const int64_t bytes = byte_size(out.type);
  int64_t neutral = 0;  // Room for any type.
  write_scalar(out.type, neutral_element(scan.op, out.type),
               reinterpret_cast<std::byte*>(&neutral));
  const int64_t length = *axis - (scan.exclusive ? 1 : 0);
  const int64_t step = scan.reverse ? -inner : inner;
  return [=, copy = binding.microkernels.copy(bytes),
          scan_rows = binding.microkernels.scan_rows](const Launch& launch) {
    for_ranges(launch.queue, outer, task_count(outer * line), [&](int64_t first, int64_t end) {
      const int64_t start = (first * line + (scan.reverse ? line - inner : 0)) * bytes;
      std::byte* to = out.in(launch) + start;
      if (scan.exclusive)
        copy(reinterpret_cast<const std::byte*>(&neutral), {0, 0}, to, {line, 1}, end - first,
             inner);
      if (length == 0) return;
      scan_rows({scan.op, out.type, input.in(launch) + start,
                 scan.exclusive ? to + step * bytes : to, length, inner, step, end - first, line});
    });
  };
}

BoundStep bind_routine(const ir::Scatter& scatter, const plan::RoutineCall& call,
                       const Binding& binding) {
  const Operand out(call.result, binding);
  const Combine combine = scatter.op ? find_combine(*scatter.op, out.type) : nullptr;
  return [=, operands = settle(call.operands, binding)](const Launch& launch) {
    const int64_t width = out.shape[1];
    const int64_t row_bytes = width * byte_size(out.type);
    std::byte* slots = out.in(launch);
    const std::byte* base = operands[ir::Scatter::Base].in(launch);
    if (base != slots) std::memcpy(slots, base, out.shape[0] * row_bytes);

    const Operand& positions = operands[ir::Scatter::Positions];
    const std::byte* update = operands[ir::Scatter::Updates].in(launch);
    for (const int64_t position : std::span(positions.in<int64_t>(launch), positions.shape[0])) {
      if (position >= 0) {
        std::byte* slot = slots + position * row_bytes;
        if (combine != nullptr) {
          combine(slot, update, width);
        } else if (row_bytes == sizeof(float)) {
          std::memcpy(slot, update, sizeof(float));
        } else {
          std::memcpy(slot, update, row_bytes);
        }
      }
      update += row_bytes;
    }
  };
}

}  // namespace strobe::cpu

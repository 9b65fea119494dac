#pragma once

#include "cpu/microkernels.h"
#include "plan/plan.h"

namespace strobe::cpu {

// The types that a pipeline casts to and from float32 as it stores and loads them.
inline bool is_narrow(DType type) {
  return type == DType::U8 || type == DType::I8 || type == DType::F16 || type == DType::BF16;
}

inline bool is_piped_cast(DType from, DType to) {
  return (from == DType::F32 && is_narrow(to)) || (to == DType::F32 && is_narrow(from));
}

// Of adjacent elements: from a narrow type to floats, and from floats to such a type or to floats.
void widen(const Microkernels& microkernels, const std::byte* from, DType type, int64_t count,
           float* to);
void narrow(const Microkernels& microkernels, const float* from, int64_t count, std::byte* to,
            DType type);

// A body goes between bytes and floats by way of i32. This makes each such pair one cast, and drops
// those that undo each other. The instructions that `results` name are kept, and renumbered.
void join_casts(ir::Body& body, const std::vector<int*>& results);
void join_casts(plan::Kernel& kernel);

// In all its kernels.
void join_casts(plan::Plan& plan);

}  // namespace strobe::cpu

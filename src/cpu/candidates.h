#pragma once

#include "cpu/gemm/packing.h"

namespace strobe::cpu {

// A cost is a multiple of the time that the dense microkernel would take. With a constant right
// side it must be the same in all of a plan's Runs, since the choice decides how that is packed.
inline constexpr double kDenseCost = 1;

template <typename Call>
struct Candidate : runtime::Candidate<Call, Binding, BoundStep> {
  // How it wants the right side packed, if that is constant.
  std::vector<RightSides> (*right_sides)(const Call&, const Binding&) = nullptr;
  // Of a convolution that can run in strips, if its filters are constant.
  BoundLines (*bind_lines)(const Call&, const Binding&) = nullptr;
};

// Picks one of an instruction set's microkernels.
using PickMicrokernel = const GemmMicrokernel& (*)(const Microkernels&);
inline const GemmMicrokernel& pick_dense(const Microkernels& set) { return set.dense; }
inline const GemmMicrokernel& pick_narrow(const Microkernels& set) { return set.narrow; }
inline const GemmMicrokernel& pick_grouped(const Microkernels& set) { return set.grouped; }
inline const GemmMicrokernel& pick_bytes(const Microkernels& set) { return set.dots->bytes; }
inline const GemmMicrokernel& pick_bfloat16(const Microkernels& set) { return set.dots->bfloat16; }

// That of the microkernel that a left side of this type takes: its words hold more than a float's.
inline double dense_cost(DType left) {
  return kDenseCost * static_cast<double>(byte_size(left)) / kWordBytes;
}

// Binds by constructing a `Bound`, which never declines.
template <typename Bound>
inline constexpr auto kConstructs = [](const auto& call, const Binding& binding) {
  return std::optional<BoundStep>(Bound(call, binding));
};

// For a candidate that has one right side.
template <auto kRightSide>
inline constexpr auto kOnly =
    [](const auto& call, const Binding& binding) { return std::vector{kRightSide(call, binding)}; };

// Whether the right side is a weight that lies the same in every Run.
bool has_constant_right_side(const plan::MatMulCall& call, const plan::Plan& plan);
bool has_constant_right_side(const plan::ConvCall& call, const plan::Plan& plan);

}  // namespace strobe::cpu

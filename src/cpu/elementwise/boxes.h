#pragma once

#include <vector>

#include "plan/plan.h"

namespace strobe::cpu {

// Kernels of static sizes that together do the kernel's work, each on a box of its parallel axes in
// which fewer bounds need testing: one for each part of a concatenation, or the inside and the
// borders of a padding. Empty if there is nothing to gain.
std::vector<plan::Kernel> split_into_boxes(const plan::Kernel& kernel, ir::TapeValues values);

}  // namespace strobe::cpu

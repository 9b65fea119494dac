#pragma once

#include "plan/planner.h"

namespace strobe::cpu {

plan::Passes cpu_passes(const plan::Settings& settings);

}  // namespace strobe::cpu

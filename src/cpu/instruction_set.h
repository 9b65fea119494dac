#pragma once

#include <string_view>
#include <vector>

#include "cpu/microkernels.h"

namespace strobe::cpu {

// The instruction sets that this processor can run, best first.
std::vector<const Microkernels*> available_microkernels();

// The set of that name, or the best for "auto". Throws if the processor lacks it.
const Microkernels& choose_microkernels(std::string_view name);

}  // namespace strobe::cpu

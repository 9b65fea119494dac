#pragma once

#include <map>
#include <string>

namespace strobe::runtime {

// Lets a program keep the options that it gives ORT's CUDA provider. Those that only tune that
// provider are checked and left out, and those that mean one of Strobe's become it. One whose
// effect Strobe lacks throws.
std::map<std::string, std::string> without_cuda_providers_own(
    const std::map<std::string, std::string>& given);

}  // namespace strobe::runtime

#pragma once

#include <string>
#include <string_view>

#include "base/threads.h"

namespace strobe {

// 128 bits in hexadecimal, the same on every machine. Not for secrets.
std::string hash_of(std::string_view bytes);

// The same for bytes that may be many: the hash of the hashes of their mebibytes. Compiled models
// store it, so it must not change. `parallel_for` may be empty.
std::string digest_of(std::string_view bytes, const ParallelFor& parallel_for);

}  // namespace strobe

#pragma once

#include <string>
#include <string_view>

namespace strobe {

// 128 bits in hexadecimal, the same on every machine. Not for secrets.
std::string hash_of(std::string_view bytes);

}  // namespace strobe

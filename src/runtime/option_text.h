#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The values of options, as text. Each throws an Error that names the key and what would be valid.
namespace strobe::runtime {

bool parse_flag(std::string_view key, const std::string& text);
int64_t parse_number(std::string_view key, const std::string& text, int64_t least = 0);

}  // namespace strobe::runtime

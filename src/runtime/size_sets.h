#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace strobe::runtime {

// The sizes of one Run: one number for a named dimension, or the extents of an input.
using SizeSet = std::map<std::string, std::vector<int64_t>, std::less<>>;

// The option warm_up_shapes, as in "batch=1,length=16;image=1x3x224x224". A name ends at its "=",
// so it may hold the separators.
std::vector<SizeSet> parse_size_sets(std::string_view text);

// What lies between the separators, without the spaces around it.
std::vector<std::string> terms_of(std::string_view text, char separator);

// -1 unless it is a whole number.
int64_t extent_from(const std::string& digits);

}  // namespace strobe::runtime

#include "runtime/size_sets.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "base/transformed.h"

namespace strobe::runtime {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr const char* kExample = "write it like batch=1,length=16;batch=8,length=64";

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::vector<int64_t> parse_extents(std::string_view name, std::string_view value) {
  std::vector<int64_t> extents = transformed(terms_of(lower_case(value), 'x'), extent_from);
  require(!extents.empty() && std::ranges::min(extents) >= 0,
          "the option warm_up_shapes gives '{}' the size '{}', which is neither a whole number nor "
          "a shape such as 1x3x224x224; {}",
          name, without_spaces(value), kExample);
  return extents;
}

}  // namespace

std::vector<std::string> terms_of(std::string_view text, char separator) {
  std::vector<std::string> terms;
  for (const auto& letters : std::views::split(text, separator))
    terms.emplace_back(without_spaces({letters.begin(), letters.end()}));
  return terms;
}

int64_t extent_from(const std::string& digits) {
  int64_t extent = -1;
  const char* end = digits.data() + digits.size();
  return std::from_chars(digits.data(), end, extent).ptr == end ? std::max<int64_t>(extent, -1)
                                                                : -1;
}

std::vector<SizeSet> parse_size_sets(std::string_view text) {
  std::vector<SizeSet> sets;
  bool starts_set = true;
  while (!(text = without_spaces(text)).empty()) {
    if (text[0] == ',' || text[0] == ';') {
      starts_set = starts_set || text[0] == ';';
      text.remove_prefix(1);
      continue;
    }
    const size_t equals = text.find('=');
    require(equals != std::string_view::npos && equals > 0,
            "the option warm_up_shapes has '{}' where NAME=SIZE should be; {}", text, kExample);
    const size_t end = std::min(text.size(), text.find_first_of(",;", equals));
    const std::string_view name = without_spaces(text.substr(0, equals));
    if (std::exchange(starts_set, false)) sets.emplace_back();
    const auto extents = parse_extents(name, text.substr(equals + 1, end - equals - 1));
    require(sets.back().try_emplace(std::string(name), extents).first->second == extents,
            "the option warm_up_shapes gives '{}' two sizes; put a semicolon between the sizes of "
            "different Runs",
            name);
    text.remove_prefix(end);
  }
  return sets;
}

}  // namespace strobe::runtime

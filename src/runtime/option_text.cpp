#include "runtime/option_text.h"

#include <charconv>

#include "base/text.h"

namespace strobe::runtime {

bool parse_flag(std::string_view key, const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "1" || word == "true") return true;
  require(word == "0" || word == "false", "the option {} must be 0 or 1, not '{}'", key, text);
  return false;
}

int64_t parse_number(std::string_view key, const std::string& text, int64_t least) {
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data(), end, number);
  require(problem == std::errc() && stop == end && number >= least,
          "the option {} must be a whole number from {} up, not '{}'", key, least, text);
  return number;
}

}  // namespace strobe::runtime

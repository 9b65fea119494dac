#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace strobe {

// The items, each formatted after `project`, with `separator` between them.
template <typename Range, typename Project = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Project project = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, std::invoke(project, item));
    before = separator;
  }
  return text;
}

// Of ASCII letters only, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  });
  return lower;
}

}  // namespace strobe

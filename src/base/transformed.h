#pragma once

#include <functional>
#include <type_traits>
#include <vector>

namespace strobe {

// What `function` gives for each item. It is called in their order.
template <typename Range, typename Function>
auto transformed(const Range& items, Function function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

}  // namespace strobe

#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace strobe {

// The one error type. Its text is for users; each C entry point converts it to a status.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One to which those who know who holds the memory may add that.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

template <typename Kind = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

template <typename Kind = Error, typename... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<Kind>(message, std::forward<Args>(args)...);
}

}  // namespace strobe

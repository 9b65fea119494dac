#pragma once

#include <variant>

#include "base/error.h"

namespace strobe::cuda {

// Calls `Load` the first time, so that every use gets the same table or the same error.
template <auto Load>
const auto& load_once() {
  using Outcome = std::variant<decltype(Load()), Error>;
  // Never destroyed: other threads may use it while the process exits.
  static const Outcome& outcome = *new Outcome([]() -> Outcome {
    try {
      return Load();
    } catch (const Error& error) {
      return error;
    }
  }());
  if (const Error* error = std::get_if<Error>(&outcome)) throw Error(error->what());
  return std::get<0>(outcome);
}

}  // namespace strobe::cuda

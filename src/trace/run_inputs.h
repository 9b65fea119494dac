#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "trace/record.h"

namespace strobe::trace {

// Finds the shapes of one session's inputs in the records of its Runs. ORT does not show a provider
// the inputs of a Run, but each plan's sizes hold those that it got. So a Run pays nothing for it.
class RunInputs {
 public:
  explicit RunInputs(std::vector<NamedShape> inputs);

  // For each batch of a Run, up to its last.
  void read(const Batch& batch);
  // A JSON object of shapes by name. The Run is then forgotten.
  std::string take(uint64_t run);

 private:
  using Shapes = std::map<size_t, std::vector<int64_t>>;  // By place in `inputs_`.

  std::vector<NamedShape> inputs_;
  std::unordered_map<std::string, size_t> places_;
  std::map<uint64_t, Shapes> running_;
};

}  // namespace strobe::trace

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
  using Shapes = std::map<size_t, std::vector<int64_t>>;  // By place among the inputs.

  explicit RunInputs(std::vector<NamedShape> inputs);

  // For each batch of a Run, up to its last.
  void read(const Batch& batch);
  // Those that are known. The Run is then forgotten.
  Shapes take_shapes(uint64_t run);
  // The same as a JSON object of shapes by name.
  std::string take(uint64_t run);
  // The elements of the first input whose shape the model leaves open.
  uint64_t size_of(const Shapes& shapes) const;

 private:
  std::vector<NamedShape> inputs_;
  std::unordered_map<std::string, size_t> places_;
  std::map<uint64_t, Shapes> running_;
};

}  // namespace strobe::trace

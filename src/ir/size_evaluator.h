#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace strobe::ir {

// Gives a fact of the Run that is being planned, static or variable. An element of a float input
// is given as the bits of a double.
using FactSource = std::function<Size(Fact)>;

// Computes small integer tensors on the tape, so that shape arithmetic never reaches the device.
class SizeEvaluator {
 public:
  explicit SizeEvaluator(FactSource facts) : facts_(std::move(facts)) {}

  // The elements in row-major order. The tensor must be made of integer inputs, constants and
  // iotas by views, maps and gathers alone.
  const std::vector<Size>& elements(Tensor tensor);
  // The same with guards that they stay so. It may also be an input or a constant of floats, as it
  // is or cast to a wider type.
  std::vector<double> reals(Tensor tensor);
  // The one element of such a tensor if it is a whole number, without tying the plan to it.
  std::optional<Size> whole_number(Tensor tensor);

 private:
  void charge(const Shape& shape);
  std::vector<Size> compute(const Graph& graph, const Value& value) const;

  FactSource facts_;
  std::map<ValueId, std::vector<Size>> known_;
  int64_t evaluated_ = 0;
};

}  // namespace strobe::ir

#pragma once

#include "cpu/elementwise/tiled_kernel.h"
#include "plan/passes/passes.h"

namespace strobe::cpu {

// An epilogue, cut into what each microkernel does of it. They come in this order.
struct EpilogueParts {
  bool has_integer_sums = false;
  std::optional<ir::Access> integer_bias;
  // What integer sums are multiplied by, if it is one number for all channels.
  std::optional<ir::Instruction> factor;
  ir::LinearHead head;  // Its rest has been moved.

  // Steps of `size` from `low` to `high`, on which the result is rounded. The rest is then a
  // function of those alone, whose results are bytes.
  struct Steps {
    float size;
    int low, high;
  };
  std::optional<Steps> steps;

  // It ends in the result's type. It is empty if the head can store that by itself.
  ir::Epilogue rest;
};

// Nothing if its start is beyond them.
std::optional<EpilogueParts> cut_epilogue(const ir::Epilogue& epilogue, DType sums, DType result);

// A rest's instructions and then its store, with no more than pipelines need to know.
std::vector<Operation> operations_of(const ir::Epilogue& rest);

// Whatever leaves a rest that is one pipeline.
bool takes_epilogue(const plan::EpilogueForm& form);

}  // namespace strobe::cpu

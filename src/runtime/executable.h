#pragma once

#include <memory>
#include <string>

#include "runtime/backend.h"

namespace strobe::runtime {

// A plan with its program. Immutable, and shared by the cache and the frames that run it.
struct Executable {
  // Owns the slots of every size in the plan.
  std::unique_ptr<ir::Tape> tape;
  plan::Plan plan;
  std::unique_ptr<Program> program;
  std::shared_ptr<const trace::PlanLabel> label;
  // Each form of the plan as text, if the session keeps it.
  std::string text;
  // What the session's Preview made of the same graph, if it has one.
  std::string preview;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace strobe::runtime

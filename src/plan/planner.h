#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/passes/passes.h"
#include "plan/plan.h"

namespace strobe::plan {

struct Settings {
  DeviceTraits device;
  bool fusion = true;
  // If empty, constants are left to be computed in each Run.
  Folder fold;
  // If set, is given the text of each form of the plan.
  std::function<void(std::string_view form, const std::string& text)> listing;
};

// The plan's sizes are on the graph's tape, which must outlive it.
Plan make_plan(ir::Graph graph, const Settings& settings);

}  // namespace strobe::plan

#include "plan/planner.h"

#include "ir/checker.h"
#include "ir/printer.h"
#include "plan/placement/emit.h"
#include "plan/placement/memory.h"
#include "plan/printer.h"

namespace strobe::plan {

Plan make_plan(ir::Graph graph, const Passes& passes, const Settings& settings) {
  const auto list = [&](std::string_view form, const auto& result) {
    if (settings.listing) settings.listing(form, print(result));
  };
  check(graph);
  list("lowered", graph);

  run_passes(passes.on_graph, graph);
  check(graph);
  list("rewritten", graph);

  const std::vector<Group> groups = fuse(graph, settings.fusion);
  list("fused", groups);

  Plan plan = emit_steps(graph, groups, passes, settings.fusion);
  run_passes(passes.on_steps, plan);
  plan_memory(plan);
  list("steps", plan);
  return plan;
}

}  // namespace strobe::plan

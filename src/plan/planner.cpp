#include "plan/planner.h"

#include "ir/checker.h"
#include "ir/printer.h"
#include "cuda/passes/chains.h"
#include "plan/placement/emit.h"
#include "plan/placement/memory.h"
#include "plan/printer.h"

namespace strobe::plan {

Plan make_plan(ir::Graph graph, const Settings& settings) {
  const auto list = [&](std::string_view form, const auto& result) {
    if (settings.listing) settings.listing(form, print(result));
  };
  check(graph);
  list("lowered", graph);

  graph = legalize(graph, settings.device);
  if (settings.fusion) graph = absorb_epilogues(graph);
  if (settings.fold) graph = fold_constants(graph, settings.fold);
  if (settings.fusion) graph = fuse_attention(std::move(graph), settings.device);
  if (settings.fold && settings.fusion && settings.device.has_vendor_libraries) {
    graph = suit_libraries(graph);
  }
  if (settings.fold && settings.fusion && settings.device.merges_siblings) {
    graph = fold_constants(merge_siblings(separate_columns(graph)), settings.fold);
  }
  if (settings.device.most_quantized_rows) {
    const int before = graph.size();
    graph = dequantize_tall_matmuls(graph, settings.device.most_quantized_rows);
    if (settings.fusion && graph.size() != before) graph = absorb_epilogues(graph);
  }
  check(graph);
  list("rewritten", graph);

  const std::vector<Group> groups = fuse(graph, settings.fusion);
  list("fused", groups);

  Plan plan = emit_steps(graph, groups, settings);
  if (settings.fusion && settings.device.chains_small_steps) chain_small_steps(plan);
  plan_memory(plan);

  list("steps", plan);

  return plan;
}

}  // namespace strobe::plan

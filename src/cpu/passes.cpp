#include "cpu/passes.h"

namespace strobe::cpu {

plan::Passes cpu_passes(const plan::Settings& settings) {
  using ir::Graph;
  const bool fuses = settings.fusion;
  const auto legalize = [](const Graph& graph) { return plan::legalize(graph, {DType::F32}); };
  const auto fold = [&](const Graph& graph) { return plan::fold_constants(graph, settings.fold); };
  const auto fuse_attention = [](const Graph& graph) {
    return plan::fuse_attention(graph, [](const plan::AttentionForm&) { return true; });
  };
  return {
      .on_graph =
          {
              {true, legalize},
              {fuses, plan::absorb_epilogues},
              {static_cast<bool>(settings.fold), fold},
              {fuses, fuse_attention},
          },
      .on_loop_bodies = {{true, legalize}, {fuses, plan::absorb_epilogues}},
  };
}

}  // namespace strobe::cpu

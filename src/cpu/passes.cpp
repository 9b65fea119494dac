#include "cpu/passes.h"

#include "cpu/gemm/epilogue.h"

namespace strobe::cpu {

plan::Passes cpu_passes(const plan::Settings& settings) {
  using ir::Graph;
  const bool fuses = settings.fusion;
  const auto absorb_quantization = [](const Graph& graph) {
    return plan::absorb_quantization(graph, plan::has_blocked_weights);
  };
  const auto legalize = [](const Graph& graph) { return plan::legalize(graph, {DType::F32}); };
  const auto fold = [&](const Graph& graph) { return plan::fold_constants(graph, settings.fold); };
  const auto takes = [=](const plan::AttentionForm& form) { return fuses || form.decodes; };
  const auto expand_attention = [=](const Graph& graph) {
    return plan::expand_attention(graph, takes);
  };
  const auto fuse_attention = [=](const Graph& graph) {
    return plan::fuse_attention(graph, takes);
  };
  const auto absorb_epilogues = [](const Graph& graph) {
    return plan::absorb_epilogues(graph, takes_epilogue);
  };
  return {
      .on_graph =
          {
              {true, absorb_quantization},
              {true, expand_attention},
              {true, legalize},
              {fuses, plan::gather_linear_heads},
              {static_cast<bool>(settings.fold), fold},
              {fuses, fuse_attention},
              {fuses, plan::structure_masks},
              {fuses, absorb_epilogues},
          },
      .on_loop_bodies = {{true, legalize},
                         {fuses, plan::gather_linear_heads},
                         {fuses, absorb_epilogues}},
  };
}

}  // namespace strobe::cpu

#include "cpu/passes/passes.h"

#include "cpu/elementwise/casts.h"
#include "cpu/gemm/epilogue_parts.h"

namespace strobe::cpu {

plan::Passes cpu_passes(const plan::Settings& settings, const Microkernels& microkernels) {
  using ir::Graph;
  const bool fuses = settings.fusion;
  const bool is_exact = !settings.half && !settings.chooses_half;
  const auto absorb_quantization = [=](Graph& graph) {
    const auto takes = [](ir::Tensor each) {
      return plan::has_blocked_weights(each) || has_byte_operands(each);
    };
    plan::absorb_quantization(graph, takes, [=](DType codes, int64_t block) {
      return !is_exact && bit_width(codes) == 4 && !is_float(codes) && block >= ByteBlock::kSize;
    });
  };
  const auto legalize = [](Graph& graph) { plan::legalize(graph, {DType::F32}); };
  const auto fold = [&](Graph& graph) { plan::fold_constants(graph, settings.fold); };
  const auto takes = [=](const plan::AttentionForm& form) { return fuses || form.decodes; };
  const auto expand_attention = [=](Graph& graph) { plan::expand_attention(graph, takes); };
  const auto fuse_attention = [=](Graph& graph) { plan::fuse_attention(graph, takes); };
  const bool folds = static_cast<bool>(settings.fold);
  const DType half = settings.half.value_or(DType::BF16);
  const bool has_half = half == DType::BF16 && microkernels.dots->bfloat16.run != nullptr;
  const bool halves = has_half && !is_exact;
  const bool only_rounds = settings.half && !has_half;
  const auto lower_precision = [=](Graph& graph) {
    plan::lower_precision(graph,
                          {half, has_half, has_half ? suits_bfloat16 : nullptr, true, has_half});
  };
  const auto absorb_epilogues = [](Graph& graph) {
    plan::absorb_epilogues(graph, takes_epilogue, true);
  };
  return {
      .on_graph =
          {
              {fuses, move_codes},
              {true, absorb_quantization},
              {true, expand_attention},
              {true, legalize},
              {true, multiply_bytes},
              {fuses, map_before_shuffles},
              {fuses, plan::gather_linear_heads},
              {folds, keep_half_weights},
              {folds, fold},
              {fuses, fuse_attention},
              {fuses, plan::structure_masks},
              {fuses && halves, absorb_epilogues},
              {halves || only_rounds, lower_precision},
              {only_rounds && folds, keep_half_weights},
              {(halves || only_rounds) && folds, fold},
              {fuses, absorb_epilogues},
              {fuses, split_ranges},
          },
      .on_loop_bodies = {{true, absorb_quantization},
                         {true, legalize},
                         {true, multiply_bytes},
                         {fuses, plan::gather_linear_heads},
                         {fuses, absorb_epilogues}},
      .on_steps = {{fuses, attach_ranges},
                   {fuses, join_convs_in_strips},
                   {true, free_unreduced_axes},
                   {true, [](plan::Plan& plan) { join_casts(plan); }}},
  };
}

}  // namespace strobe::cpu

#include "cuda/passes/passes.h"

#include "cuda/codegen/tensor_cores.h"
#include "cuda/passes/chains.h"
#include "cuda/passes/row_padding.h"

namespace strobe::cuda {

plan::Passes gpu_passes(const plan::Settings& settings, Card card,
                        const runtime::Options& options) {
  using ir::Graph;
  const bool fuses = settings.fusion;
  const bool folds = static_cast<bool>(settings.fold);
  // Hand-written kernels run only once they have been checked, and so shape the plan only then.
  const Card tuned = options.autotune || !options.candidates.empty() ? card : Card{};
  const auto absorb_quantization = [=](Graph& graph) {
    plan::absorb_quantization(graph, [=](ir::Tensor contraction) {
      return plan::has_blocked_weights(contraction) ||
             has_byte_operands(contraction, contraction.value().as<ir::Conv>() ? tuned : card);
    });
  };
  const auto legalize = [](Graph& graph) {
    plan::legalize(graph, {DType::F16, DType::BF16, DType::F32, DType::F64});
  };
  const auto fold = [&](Graph& graph) { plan::fold_constants(graph, settings.fold); };
  const auto takes = [=](const plan::AttentionForm& form) {
    return form.decodes ? suits_decode_attention(form) : fuses && suits_fused_attention(form, card);
  };
  const auto expand_attention = [=](Graph& graph) { plan::expand_attention(graph, takes); };
  const auto fuse_attention = [=](Graph& graph) { plan::fuse_attention(graph, takes); };
  const auto dequantize_tall = [=](Graph& graph) { dequantize_tall_matmuls(graph, tuned); };
  const auto absorb_epilogues = [=](Graph& graph) {
    plan::absorb_epilogues(graph, [=](const auto& form) { return takes_epilogue(form, tuned); });
  };
  // Both types are equally fast, and float16 keeps three more bits.
  const DType half = settings.half.value_or(DType::F16);
  const bool halves = settings.half || (settings.chooses_half && card.has_half(half));
  const auto lower_precision = [=](Graph& graph) {
    plan::lower_precision(graph, {half, card.has_half(half)});
  };
  return {
      .on_graph =
          {
              {true, absorb_quantization},
              {true, expand_attention},
              {true, legalize},
              {true, multiply_bytes},
              {true, expand_compactions},
              {true, sort_scatters},
              {true, sort_experts},
              {fuses, plan::gather_linear_heads},
              {folds, fold},
              {fuses, fuse_attention},
              {fuses, plan::structure_masks},
              {fuses && folds, suit_libraries},
              {fuses, absorb_epilogues},
              {fuses && folds, separate_columns},
              {fuses && folds, merge_siblings},
              {true, lay_out_bytes},
              {halves, lower_precision},
              {folds, fold},
              {true, dequantize_tall},
              {fuses, absorb_epilogues},
          },
      // A product of bytes becomes a kernel that reads them where they lie.
      .on_loop_bodies = {{true, legalize},
                         {true, absorb_quantization},
                         {true, sort_scatters},
                         {fuses, plan::gather_linear_heads},
                         {fuses, absorb_epilogues}},
      .align_rows = row_alignments,
      .on_steps = {{fuses, chain_small_steps}, {fuses, hoist_summaries}, {fuses, attach_tails}},
  };
}

}  // namespace strobe::cuda

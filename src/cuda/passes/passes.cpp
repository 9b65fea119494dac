#include "cuda/passes/passes.h"

#include "cuda/codegen/tensor_cores.h"
#include "cuda/passes/chains.h"
#include "cuda/passes/row_padding.h"

namespace strobe::cuda {

plan::Passes gpu_passes(const plan::Settings& settings, int architecture, bool use_tf32) {
  using ir::Graph;
  const bool fuses = settings.fusion;
  const bool folds = static_cast<bool>(settings.fold);
  const auto absorb_quantization = [](Graph& graph) {
    plan::absorb_quantization(graph, plan::has_blocked_weights);
  };
  const auto legalize = [](Graph& graph) {
    plan::legalize(graph, {DType::F16, DType::BF16, DType::F32, DType::F64});
  };
  const auto fold = [&](Graph& graph) { plan::fold_constants(graph, settings.fold); };
  const auto takes = [=](const plan::AttentionForm& form) {
    return form.decodes ? suits_decode_attention(form)
                        : fuses && suits_flash_attention(form, architecture, use_tf32);
  };
  const auto expand_attention = [=](Graph& graph) { plan::expand_attention(graph, takes); };
  const auto fuse_attention = [=](Graph& graph) { plan::fuse_attention(graph, takes); };
  const auto dequantize_tall = [=](Graph& graph) { dequantize_tall_matmuls(graph, architecture); };
  const auto absorb_epilogues = [](Graph& graph) { plan::absorb_epilogues(graph, libraries_take); };
  return {
      .on_graph =
          {
              {true, absorb_quantization},
              {true, expand_attention},
              {true, legalize},
              {true, sort_scatters},
              {fuses, plan::gather_linear_heads},
              {folds, fold},
              {fuses, fuse_attention},
              {fuses, plan::structure_masks},
              {fuses && folds, suit_libraries},
              {fuses, absorb_epilogues},
              {fuses && folds, separate_columns},
              {fuses && folds, merge_siblings},
              {fuses && folds, fold},
              {true, dequantize_tall},
              {fuses, absorb_epilogues},
          },
      .on_loop_bodies = {{true, legalize},
                         {true, sort_scatters},
                         {fuses, plan::gather_linear_heads},
                         {fuses, absorb_epilogues}},
      .align_rows = row_alignments,
      .on_steps = {{fuses, chain_small_steps}},
  };
}

}  // namespace strobe::cuda

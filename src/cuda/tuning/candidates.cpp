#include "cuda/tuning/candidates.h"

namespace strobe::cuda {

STROBE_CANDIDATES(kMatMuls, Candidate<plan::MatMulCall>, kCublasLt, kCublasLtThenEpilogue,
                  kGenericMatMul);
STROBE_CANDIDATES(kQuantizedMatMuls, Candidate<plan::MatMulCall>, kNibbleMatMul, kGenericQuantized);
STROBE_CANDIDATES(kConvs, Candidate<plan::ConvCall>, kCudnnConv, kCudnnConvThenEpilogue,
                  kGenericConv);
STROBE_CANDIDATES(kAttentions, Candidate<plan::AttentionCall>, kCudnnAttention, kFlashAttention,
                  kGenericAttention);
STROBE_CANDIDATES(kDecoders, Candidate<plan::AttentionCall>, kDecodeAttention);

namespace {

Actions select_checked(const auto& candidates, const auto& call, int result,
                       const Context& context) {
  const auto is_sound = [&](const auto& candidate, const Actions& actions) {
    if (!candidate.needs_check || !context.check) return true;
    const auto reference = [&] {
      return std::get<KernelLaunch>(
          candidates.back()->bind(call, context).value_or(Actions{}).at(0));
    };
    return context.check(std::get<KernelLaunch>(actions.at(0)), reference, result, context.target);
  };
  return runtime::select(candidates, call, context, context.choices, is_sound);
}

}  // namespace

Actions select_actions(const plan::MatMulCall& call, const Context& context) {
  if (call.quantized[1])
    return select_checked(kQuantizedMatMuls, call, call.out.start.buffer, context);
  return select_checked(kMatMuls, call, call.out.start.buffer, context);
}

Actions select_actions(const plan::ConvCall& call, const Context& context) {
  return select_checked(kConvs, call, call.out.buffer, context);
}

Actions select_actions(const plan::AttentionCall& call, const Context& context) {
  if (!call.appends.empty()) return select_checked(kDecoders, call, call.out.start.buffer, context);
  return select_checked(kAttentions, call, call.out.start.buffer, context);
}

}  // namespace strobe::cuda

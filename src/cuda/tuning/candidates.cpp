#include "cuda/tuning/candidates.h"

namespace strobe::cuda {

STROBE_CANDIDATES(kMatMuls, Candidate<plan::MatMulCall>, kCublasLt, kCublasLtThenEpilogue,
                  kGenericMatMul);
STROBE_CANDIDATES(kConvs, Candidate<plan::ConvCall>, kCudnnConv, kCudnnConvThenEpilogue,
                  kGenericConv);
STROBE_CANDIDATES(kAttentions, Candidate<plan::AttentionCall>, kCudnnAttention, kFlashAttention);
STROBE_CANDIDATES(kRoutines, Candidate<plan::RoutineCall>, kNibbleMatMul, kGenericRoutine);

Actions select_actions(const plan::MatMulCall& call, const Context& context) {
  return runtime::select(kMatMuls, call, context, context.choices);
}

Actions select_actions(const plan::ConvCall& call, const Context& context) {
  return runtime::select(kConvs, call, context, context.choices);
}

Actions select_actions(const plan::AttentionCall& call, const Context& context) {
  return runtime::select(kAttentions, call, context, context.choices);
}

Actions select_actions(const plan::RoutineCall& call, const Context& context) {
  return runtime::select(kRoutines, call, context, context.choices);
}

}  // namespace strobe::cuda

#pragma once

#include "cuda/action.h"
#include "runtime/selector.h"

// The implementations of the steps that have more than one.
namespace strobe::cuda {

using Actions = std::vector<Action>;

// As KernelChecks::passes. It is empty where there is no card.
using KernelCheck =
    std::function<bool(const KernelLaunch& kernel, const std::function<KernelLaunch()>& reference,
                       int result, const Target&)>;

struct Context {
  const Target& target;
  const Libraries& libraries;
  int zeros;  // A buffer that can serve as a bias.
  runtime::Choices& choices;
  KernelCheck check;
};

template <typename Call>
struct Candidate : runtime::Candidate<Call, Context, Actions> {
  // Whether it is used only once it has agreed with the last of its list, on the user's card. Both
  // must be one kernel that takes any values.
  bool needs_check = false;
};

// A cost is a multiple of the time that NVIDIA's best kernel should take.
inline constexpr double kLibraryCost = 1;
// Our kernels use mma.sync, and NVIDIA's use the faster instructions of each architecture.
inline constexpr double kTensorCoreCost = 2;
// Without tensor cores, an H100 has a fifteenth of its rate in halves, and these have no tiles.
inline constexpr double kGenericCost = 100;

// A convolution's filters must be dense and channels-last.
Actions select_actions(const plan::ConvCall& call, const Context& context);
Actions select_actions(const plan::MatMulCall& call, const Context& context);
Actions select_actions(const plan::AttentionCall& call, const Context& context);

}  // namespace strobe::cuda

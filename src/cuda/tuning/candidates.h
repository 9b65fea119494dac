#pragma once

#include "cuda/action.h"
#include "runtime/selector.h"

// The implementations of the steps that have more than one.
namespace strobe::cuda {

using Actions = std::vector<Action>;

struct Context {
  const Target& target;
  const Libraries& libraries;
  int zeros;  // A buffer that can serve as a bias.
  runtime::Choices& choices;
};

template <typename Call>
using Candidate = runtime::Candidate<Call, Context, Actions>;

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
Actions select_actions(const plan::RoutineCall& call, const Context& context);

}  // namespace strobe::cuda

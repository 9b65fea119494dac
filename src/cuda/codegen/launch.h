#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

// Turning steps into CUDA source. Nothing here needs a driver.
namespace strobe::cuda {

struct Card {
  int architecture;
  int multiprocessors;
};

// What codegen needs to know of the plan and the GPU.
struct Target {
  // A part is a device function, which the one block of a chain calls in place of a launch.
  enum class Role : uint8_t { Kernel, Part, Chain };

  const std::vector<plan::Buffer>& buffers;
  ir::TapeValues values;
  Card card;
  Role role = Role::Kernel;

  int64_t operator()(ir::Size size) const { return size.in(values); }
};

// Enough to hide some latency, and few enough that each may have 128 registers.
inline constexpr int kChainThreads = 512;

// Every buffer's address is a multiple of this.
inline constexpr int64_t kBufferAlignment = 16;

// A kernel's parameter. Each is 8 bytes.
struct Argument {
  enum class Kind : uint8_t {
    Buffer,     // `value` says which.
    Number,     // `value` itself.
    Workspace,  // Scratch memory of `workspace_bytes`.
    Faults,     // One zeroed i64 for each of `checks`, which the host can read.
    Phase,      // Which of the `phases` launches this is.
  };
  Kind kind;
  int64_t value = 0;
};

// What it means when a kernel reports a value that is out of range.
struct IndexCheck {
  std::string what;
  int64_t low, high;
  // The kernel reports the value less this, which is in range: a flag of zero is no report.
  int64_t base = 0;
};

// A kernel and how to launch it. Sizes that may vary are arguments, so that the same source serves
// other shapes and other layers.
struct KernelLaunch {
  std::string name;
  std::string source;  // Without the prelude.
  std::vector<Argument> arguments;
  int64_t blocks = 1;
  int threads = 1;
  int phases = 1;
  int64_t workspace_bytes = 0;
  std::vector<IndexCheck> checks;
};

KernelLaunch generate(const plan::Kernel& kernel, const Target& target);
KernelLaunch generate(const plan::RoutineCall& call, const Target& target);

// All trips of the loop, whose body is these parts. If `is_static`, no size is left an argument.
KernelLaunch generate(const plan::LoopCall& loop, const std::vector<KernelLaunch>& parts,
                      bool is_static, const Target& target);

// The whole text to compile.
std::string with_prelude(const std::string& source);

}  // namespace strobe::cuda

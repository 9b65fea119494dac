#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/block.h"
#include "base/cache_entries.h"
#include "base/threads.h"
#include "plan/planner.h"
#include "runtime/deadline.h"
#include "runtime/selector.h"
#include "trace/watch.h"

// What a device provides. Its memory is opaque: only the back end may follow a device address.
// Work is queued, and is known to be done only when `download` or `wait` returns.
namespace strobe::runtime {

class WeightStore;

// Where one Run's work goes.
struct Queue {
  void* stream = nullptr;
  ParallelFor parallel_for;  // May be empty.
  Deadline deadline;         // A launch checks it between steps.
};

// A program with its sizes settled, and whatever one Run at a time needs: workspace, captured
// graphs. It is only ever launched on one stream.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Settles other sizes of the same plan, redoing only the steps that they change. If this throws,
  // the launcher is of no more use.
  virtual void resize(ir::TapeValues values, const Queue& queue) = 0;

  // `buffers` has the device address of each of the plan's buffers but the weights. The watch is
  // told of each step.
  virtual void launch(std::span<std::byte* const> buffers, const Queue& queue,
                      trace::Watch& watch) = 0;
};

// A plan made ready for a device, weights included. Shared by all threads; the plan outlives it.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::unique_ptr<Launcher> bind(ir::TapeValues values, const Queue& queue) const = 0;
};

// In bytes.
struct MemoryUse {
  int64_t used = 0;
  int64_t held = 0;    // Used, or kept for reuse.
  int64_t peak = 0;    // The most ever held.
  int64_t graphs = 0;  // An estimate for CUDA graphs, which the others leave out.
};

// One per session. Only `prepare` is never called concurrently.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  // All of the machine that its packed weights, kernels and verdicts depend on.
  virtual std::string signature() const { return description(); }
  // The settings must outlive them.
  virtual plan::Passes passes(const plan::Settings& settings) const = 0;
  // Whether its memory is the host's.
  virtual bool is_host() const { return true; }
  // Whether it may round the float operands of a contraction to TF32.
  virtual bool has_tf32() const { return false; }
  // Whether it multiplies this 16-bit type in hardware.
  virtual bool has_half(DType) const { return false; }
  // What a launch needs of its buffers' addresses. The frame copies a tensor that falls short.
  virtual int64_t alignment() const { return 1; }

  // Of all that is on a device with memory of its own; on the host, of what `allocate` gave.
  virtual std::optional<MemoryUse> memory_use() const { return std::nullopt; }
  // The kernels that it has had to compile.
  virtual int64_t compilations() const { return 0; }
  virtual double tuning_seconds() const { return 0; }
  virtual std::map<std::string_view, int64_t> choices() const { return {}; }
  // Puts these before its cache of kernels and verdicts. Only before the first plan.
  virtual void use_entries(const std::shared_ptr<CacheEntries>&) {}
  // Gives back the memory that it holds for reuse.
  virtual void trim() {}
  // Whether the queue's stream may end with the thread that uses it, without a word to us.
  virtual bool is_foreign(const Queue&) const { return false; }

  // Releasing a block must be safe while queued work still uses it.
  virtual Block allocate(int64_t bytes, const Queue& queue) = 0;
  // May share the host's block instead of copying it.
  virtual Block upload(Block host, int64_t bytes, const Queue& queue) = 0;
  // For a block that another session on the same device has uploaded.
  virtual Block borrow(Block block, int64_t) { return block; }
  // The host's bytes may go as soon as it returns.
  virtual void write(std::byte* to, std::span<const std::byte> host, const Queue&) {
    std::ranges::copy(host, to);
  }
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) = 0;
  virtual void download(std::byte* host, const std::byte* from, int64_t bytes,
                        const Queue& queue) = 0;
  virtual void wait(const Queue&) {}

  virtual std::unique_ptr<Program> prepare(const plan::Plan& plan, WeightStore& weights,
                                           const Queue& queue) = 0;
};

}  // namespace strobe::runtime

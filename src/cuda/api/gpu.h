#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "base/try_to.h"
#include "cuda/api/driver.h"

namespace strobe::cuda {

struct Gpu {
  int ordinal;
  std::string name;
  std::string pci_bus_id;
  int architecture;  // 90 for sm_90.
  int multiprocessors;
  // 0 where the driver does not say.
  int clock_khz = 0;
  int memory_clock_khz = 0;
  int memory_bus_bits = 0;
  // What one multiprocessor holds at once, and the shared memory that CUDA keeps in each block.
  int resident_threads = 0;
  int resident_blocks = 0;
  int registers = 0;
  int shared_bytes = 0;
  int reserved_shared_bytes = 0;
};

struct Gpus {
  std::vector<Gpu> gpus;
  // Why there are none, with the remedy.
  std::string problem;
};

// The GPUs that the driver reports, which honours CUDA_VISIBLE_DEVICES. Makes no context.
const Gpus& find_gpus();

// Makes a GPU's primary context current for a scope, and then puts back whatever was. PyTorch lives
// in the same context, so it is retained once and never released or reset.
class CurrentContext {
 public:
  explicit CurrentContext(const Gpu& gpu);
  ~CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  const Driver& driver_;
};

// For destructors: runs `release` in the GPU's context, and once more if that throws, since there
// is no later chance. If CUDA is shutting down, poisoned or forked, nothing can be released.
template <typename Release>
void release_in_context(const Gpu& gpu, const Release& release) noexcept {
  const auto attempt = [&] {
    const CurrentContext context(gpu);
    release();
  };
  if (!try_to(attempt)) try_to(attempt);
}

// Owns a handle that belongs to a GPU's context.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <typename Handle, typename Destroy>
Owned<Handle> own(const Gpu& gpu, Handle handle, Destroy destroy) {
  return {handle,
          [&gpu, destroy](Handle owned) { release_in_context(gpu, [&] { destroy(owned); }); }};
}

// The context must be current.
Owned<CUevent> make_event(const Gpu& gpu, unsigned flags);

}  // namespace strobe::cuda

#pragma once

#include <vector>

#include "cuda/codegen/launch.h"
#include "cuda/runtime/stream.h"

namespace strobe::cuda {

// Where kernels report bad indices: pinned memory that the host reads once the stream has finished,
// which costs no copy and no wait of its own.
class FaultFlags {
 public:
  // Says what each flag means from now on. The flags move only if their number changes, so until
  // then copies share them. The context must be current.
  void describe(const Gpu& gpu, std::vector<IndexCheck> checks);

  // The flag of that check, as a kernel addresses it.
  CUdeviceptr address(size_t check) const { return device_ + check * sizeof(int64_t); }

  // Makes the stream's next `finish` throw if a flag is set by then.
  void watch(Stream& stream) const;

 private:
  size_t count_ = 0;
  Block block_;
  CUdeviceptr device_ = 0;
  Stream::Check check_;
};

}  // namespace strobe::cuda

#pragma once

#include <vector>

#include "cuda/api/gpu.h"
#include "ort/api.h"
#include "runtime/backend.h"

namespace strobe::ort {

// Stands device memory in for the pinned tensors of one partition's Run. ORT 1.26 copies those
// itself, but later releases hand them to the partition, whose kernels would then cross the bus for
// every read.
class PinnedIo {
 public:
  // With no GPU, every tensor stands for itself.
  PinnedIo(const cuda::Gpu* gpu, runtime::Backend& backend, const runtime::Queue& queue)
      : gpu_(gpu), backend_(backend), queue_(queue) {}

  // Where the partition is to read or write the tensor.
  std::byte* input(const OrtValue* tensor);
  std::byte* output(const OrtValue* tensor);
  // When it returns, the pinned outputs may be read.
  void download_outputs();

 private:
  struct Download {
    std::byte* host;
    const std::byte* device;
    int64_t bytes;
  };

  // 0 if the tensor needs no device memory.
  int64_t pinned_bytes(const OrtValue* tensor) const;
  std::byte* allocate(int64_t bytes);

  const cuda::Gpu* gpu_;
  runtime::Backend& backend_;
  const runtime::Queue& queue_;
  std::vector<Block> blocks_;
  std::vector<Download> downloads_;
};

}  // namespace strobe::ort

#pragma once

#include <mutex>

#include "cuda/action.h"
#include "cuda/api/gpu.h"

struct cublasLtContext;

namespace strobe::cuda {

// Matmuls by cuBLASLt, which is loaded for the first. Safe to use from any thread, with
// the GPU's context current.
class GemmLibrary {
 public:
  GemmLibrary(const Gpu& gpu, bool use_tf32) : gpu_(gpu), use_tf32_(use_tf32) {}

  // The call belongs to one thread at a time.
  std::optional<LibraryCall> find(const Gemm& gemm);

 private:
  std::shared_ptr<cublasLtContext> handle();

  const Gpu& gpu_;
  bool use_tf32_;
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace strobe::cuda

#include "cuda/api/cublaslt.h"

#include "cuda/api/once.h"
#include "cuda/api/toolkit.h"

namespace strobe::cuda {
namespace {

CublasLt load_cublaslt() {
  const int major = toolkit_major();
  const auto library = open_nvidia_library(Library::CublasLt, major);
  if (!library)
    fail("cannot find {}, which matmuls need; {}", file_name(Library::CublasLt, major),
         install_hint(major));
  CublasLt api;
#define STROBE_BIND(name) library->bind(api.name, "cublasLt" #name);
  STROBE_CUBLASLT_FUNCTIONS(STROBE_BIND)
#undef STROBE_BIND
  return api;
}

}  // namespace

const CublasLt& cublaslt() { return load_once<load_cublaslt>(); }

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed to {}: {}; check that GPU memory is free and that the driver is current",
       doing, cublaslt().GetStatusName(status));
}

}  // namespace strobe::cuda

#include "cuda/libraries/cudnn_errata.h"

namespace strobe::cuda {

// An index means the same engine only within these versions. PyTorch 2.16 avoids the same ones.
std::vector<int64_t> faulty_convolution_engines(int architecture, size_t cudnn_version,
                                                size_t cublaslt_version) {
  std::vector<int64_t> engines;
  // Wrong results.
  if (cudnn_version >= 90800 && cudnn_version < 91500) engines.push_back(23);
  // Results that differ from run to run.
  if (architecture == 86 && cudnn_version >= 92301 && cudnn_version < 92400) engines.push_back(5);
  // It calls a kernel of cuBLASLt's that reads out of bounds, which poisons the process.
  if (architecture == 120 && cudnn_version >= 92300 && cublaslt_version < 130601)
    engines.push_back(58);
  return engines;
}

}  // namespace strobe::cuda

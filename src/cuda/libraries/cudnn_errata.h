#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strobe::cuda {

// The engines for forward convolution that cuDNN's heuristics offer although they are known to be
// faulty, by their global indices. Versions are as the libraries give them: 92301 for 9.23.1.
std::vector<int64_t> faulty_convolution_engines(int architecture, size_t cudnn_version,
                                                size_t cublaslt_version);

}  // namespace strobe::cuda

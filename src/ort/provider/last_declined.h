#pragma once

#include <vector>

#include "onnx/partition/partition.h"

namespace strobe::ort {

// The nodes declined in the session that this thread last began to make. If ORT has no kernel for
// one either, the session is never made, and ORT's error has no reason.
inline std::vector<onnx::Declined>& last_declined() {
  thread_local std::vector<onnx::Declined> nodes;
  return nodes;
}

}  // namespace strobe::ort

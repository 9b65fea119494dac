#pragma once

#include <memory>

#include "cuda/runtime/stream.h"
#include "ort/api.h"

namespace strobe::ort {

// The stream as ORT's, with events as its notifications. ORT releases it.
OrtSyncStreamImpl* make_sync_stream(std::shared_ptr<cuda::Stream> stream);

}  // namespace strobe::ort

#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cuda/runtime/stream.h"

namespace strobe::cuda {

// One session's streams. ORT asks for one on each new thread and releases it once the thread has
// ended. A frame serves only its own stream, so with new streams a server that starts a thread for
// each request would strand an arena and its graphs every time. Safe to use from any thread.
class StreamPool {
 public:
  // A stream that nobody else has. It comes back when the last copy goes, and may outlive the pool.
  std::shared_ptr<Stream> lease(const Gpu& gpu);

 private:
  struct Idle {
    std::mutex mutex;
    std::vector<std::shared_ptr<Stream>> streams;
  };

  std::shared_ptr<Idle> idle_ = std::make_shared<Idle>();
};

}  // namespace strobe::cuda

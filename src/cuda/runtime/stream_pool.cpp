#include "cuda/runtime/stream_pool.h"

#include "base/try_to.h"

namespace strobe::cuda {

std::shared_ptr<Stream> StreamPool::lease(const Gpu& gpu) {
  std::shared_ptr<Stream> stream;
  if (const std::scoped_lock lock(idle_->mutex); !idle_->streams.empty()) {
    stream = std::move(idle_->streams.back());
    idle_->streams.pop_back();
  }
  if (!stream) stream = Stream::create(gpu);
  return {stream.get(), [idle = idle_, stream](Stream*) {
            try_to([&] { stream->wait(); });  // As destroying it would.
            try_to([&] {
              const std::scoped_lock lock(idle->mutex);
              idle->streams.push_back(stream);
            });
          }};
}

}  // namespace strobe::cuda

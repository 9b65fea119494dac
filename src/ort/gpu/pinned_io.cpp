#include "ort/gpu/pinned_io.h"

#include "cuda/runtime/copies.h"
#include "ort/gpu/transfer.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {

int64_t PinnedIo::pinned_bytes(const OrtValue* tensor) const {
  if (gpu_ == nullptr || !is_pinned(tensor)) return 0;
  return static_cast<int64_t>(Ort::ConstValue(tensor).GetTensorSizeInBytes());
}

std::byte* PinnedIo::allocate(int64_t bytes) {
  return blocks_.emplace_back(backend_.allocate(bytes, queue_)).get();
}

std::byte* PinnedIo::input(const OrtValue* tensor) {
  const int64_t bytes = pinned_bytes(tensor);
  if (bytes == 0) return data_of(tensor);
  std::byte* device = allocate(bytes);
  upload(*cuda::Stream::of(*gpu_, queue_.stream), device, tensor);
  return device;
}

std::byte* PinnedIo::output(const OrtValue* tensor) {
  const int64_t bytes = pinned_bytes(tensor);
  if (bytes == 0) return data_of(tensor);
  std::byte* device = allocate(bytes);
  downloads_.push_back({memory_of(tensor), device, bytes});
  return device;
}

void PinnedIo::download_outputs() {
  if (downloads_.empty()) return;
  const std::shared_ptr<cuda::Stream> stream = cuda::Stream::of(*gpu_, queue_.stream);
  for (const auto& [host, device, bytes] : downloads_) {
    cuda::copy_to_host(*stream, host, device, bytes);
  }
  stream->finish();
}

}  // namespace strobe::ort

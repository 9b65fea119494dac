#include "cuda/runtime/copies.h"

#include <cstring>

#include "cuda/runtime/pool.h"

namespace strobe::cuda {
namespace {

// Beyond this, pinning a second copy costs more memory than not waiting is worth.
constexpr int64_t kMaxStagedBytes = 32 << 20;

}  // namespace

void copy_to_device(Stream& stream, void* device, const void* host, int64_t bytes) {
  if (bytes == 0) return;
  Block staging;
  if (bytes <= kMaxStagedBytes) {
    staging = pinned_pool(stream.gpu()).allocate(bytes, nullptr);
    host = std::memcpy(staging.get(), host, bytes);
  }
  copy_from_pinned(stream, device, host, bytes);
  if (!staging) stream.wait();
}

void copy_from_pinned(Stream& stream, void* device, const void* host, int64_t bytes) {
  if (bytes == 0) return;
  stream.submit([&](CUstream handle) {
    check(driver().MemcpyHtoDAsync(to_device(device), host, bytes, handle), "copy to the GPU");
  });
}

void copy_to_host(Stream& stream, void* host, const void* device, int64_t bytes) {
  if (bytes == 0) return;
  stream.submit([&](CUstream handle) {
    check(driver().MemcpyDtoHAsync(host, to_device(device), bytes, handle), "copy from the GPU");
  });
}

void copy_on_device(Stream& stream, void* to, const void* from, int64_t bytes) {
  if (bytes == 0 || to == from) return;
  stream.submit([&](CUstream handle) {
    check(driver().MemcpyDtoDAsync(to_device(to), to_device(from), bytes, handle),
          "copy on the GPU");
  });
}

void fill_with_zeros(Stream& stream, void* device, int64_t bytes) {
  if (bytes == 0) return;
  stream.submit([&](CUstream handle) {
    check(driver().MemsetD8Async(to_device(device), 0, bytes, handle), "clear GPU memory");
  });
}

}  // namespace strobe::cuda

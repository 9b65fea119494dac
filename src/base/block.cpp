#include "base/block.h"

#include <cstring>
#include <new>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/pages.h"
#include "base/sanitizers.h"

namespace strobe {
namespace {

// malloc raises its own threshold as blocks are freed, and would then keep the pages of every
// weight that packing has replaced. But AddressSanitizer guards only the ends of malloc's blocks.
constexpr int64_t kMapFrom = kSanitizesAddresses ? kCheckedBytes : 128 << 10;

}  // namespace

Block allocate_host(int64_t bytes) {
  if (bytes < kMapFrom) {
    constexpr std::align_val_t kAlignment{kHostAlignment};
    auto* data = static_cast<std::byte*>(::operator new(bytes, kAlignment));
    std::memset(data, 0, bytes);
    return {data, [](std::byte* block) { ::operator delete(block, kAlignment); }};
  }
  void* data = map_pages(bytes);
  require<OutOfMemory>(data != nullptr,
                       "out of memory: cannot allocate {} bytes on the host; use smaller inputs",
                       bytes);
  Block pages(static_cast<std::byte*>(data),
              [bytes](std::byte* block) { unmap_pages(block, bytes); });
  const std::span range(pages.get(), bytes);
  secure_host_memory({&range, 1});
  return pages;
}

}  // namespace strobe

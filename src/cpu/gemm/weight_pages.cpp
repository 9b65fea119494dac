#include "cpu/gemm/weight_pages.h"

#include "base/rounding.h"
#include "base/sanitizers.h"

namespace strobe::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// Pages are taken only as they are written, while the plain weights are being freed.
constexpr int64_t kChunkBytes = 16 * kHugePage;
// A larger weight has enough huge pages of its own.
constexpr int64_t kMaxSharedBytes = 8 * kHugePage;

}  // namespace

Block WeightPages::allocate(int64_t bytes) {
  const int64_t size = round_up(bytes, kHostAlignment);
  const int64_t expected = std::exchange(expected_, expected_ - size);
  const bool fits = used_ + size <= capacity_;
  // AddressSanitizer guards only the ends of a block.
  if (kSanitizesAddresses || size > kMaxSharedBytes || (!fits && expected < kHugePage))
    return allocate_host(bytes);
  if (!fits) {
    capacity_ = std::max(std::min(expected, kChunkBytes), size);
    const Block block = allocate_host(capacity_ + kHugePage);
    const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(block.get()) % kHugePage);
    chunk_ = {block, block.get() + lead};
    used_ = 0;
  }
  return {chunk_, chunk_.get() + std::exchange(used_, used_ + size)};
}

}  // namespace strobe::cpu

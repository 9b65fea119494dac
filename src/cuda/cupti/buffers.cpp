#include "cuda/cupti/buffers.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/try_to.h"
#include "cuda/api/cupti.h"
#include "trace/clock.h"

namespace strobe::cuda {
namespace {

// Small, because CUPTI withholds a buffer for as long as one kernel in it is unfinished.
constexpr size_t kBufferBytes = 256 << 10;
// Beyond this CUPTI is refused, and counts what it drops.
constexpr size_t kMaxBuffers = 256;
// That of CUDA 12.9. By Kineto's source, an older CUPTI may crash when it is refused.
constexpr uint32_t kFirstToBearRefusal = 27;

}  // namespace

ActivityBuffers& ActivityBuffers::instance() {
  static auto& buffers = *new ActivityBuffers;  // CUPTI may call back while the process exits.
  return buffers;
}

void ActivityBuffers::register_callbacks() {
  const auto request = [](uint8_t** buffer, size_t* bytes, size_t* most_records) noexcept {
    *buffer = nullptr;
    try_to([&] { *buffer = instance().lend(); });
    *bytes = *buffer != nullptr ? kBufferBytes : 0;
    *most_records = 0;
  };
  const auto complete = [](CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid) noexcept {
    try_to([&] { instance().take_back(buffer, valid); });
  };
  check(cupti().ActivityRegisterCallbacks(request, complete), "take its buffers");
}

uint8_t* ActivityBuffers::lend() {
  std::vector<uint64_t> words(kBufferBytes / sizeof(uint64_t));
  auto* buffer = reinterpret_cast<uint8_t*>(words.data());
  const std::scoped_lock lock(mutex_);
  if (lent_.size() + filled_.size() >= kMaxBuffers && cupti().version >= kFirstToBearRefusal)
    return nullptr;
  lent_[buffer] = {std::move(words), trace::now_ns()};
  return buffer;
}

void ActivityBuffers::take_back(uint8_t* buffer, size_t valid_bytes) {
  const std::scoped_lock lock(mutex_);
  auto lent = lent_.extract(buffer);  // Empty if an earlier client lent it.
  if (lent) filled_.push_back({std::move(lent.mapped().words), valid_bytes});
}

std::vector<ActivityBuffers::Filled> ActivityBuffers::take_filled() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(filled_, {});
}

int64_t ActivityBuffers::delivered_until_ns() {
  const std::scoped_lock lock(mutex_);
  int64_t until = trace::now_ns();
  for (const auto& [address, lent] : lent_) until = std::min(until, lent.since_ns);
  return until;
}

void ActivityBuffers::give_up_on_lent() {
  const std::scoped_lock lock(mutex_);
  for (auto& [address, lent] : lent_) lent.since_ns = std::numeric_limits<int64_t>::max();
}

}  // namespace strobe::cuda

#include "cuda/runtime/pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/rounding.h"
#include "base/transformed.h"

namespace strobe::cuda {
namespace {

constexpr int64_t kGranule = 512;
constexpr int64_t kLargest = int64_t{1} << 56;

// Eight sizes to each doubling: a tensor that grows a little keeps its block, at an eighth's waste.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::clamp<int64_t>(bytes, 1, kLargest), std::max(step, kGranule));
}

}  // namespace

Pool::~Pool() {
  release_in_context(gpu_, [&] { trim(); });
}

std::byte* Pool::take(int64_t bytes, const Stream* stream) {
  return take_rounded(size_class(bytes), stream);
}

std::byte* Pool::take_for_foreign(int64_t bytes, CUstream stream) {
  // Nobody says when such a stream is gone, which would strand its blocks.
  constexpr size_t kMaxForeignStreams = 32;
  std::unique_lock lock(mutex_);
  foreign_streams_.insert(stream);
  const bool are_many = foreign_streams_.size() > kMaxForeignStreams;
  if (are_many) foreign_streams_.clear();
  lock.unlock();
  if (are_many) trim();
  return take_rounded(size_class(bytes), nullptr, stream);
}

Block Pool::allocate(int64_t bytes, const Stream* stream) { return share(take(bytes, stream)); }

Block Pool::allocate_exactly(int64_t bytes) {
  return share(take_rounded(round_up(std::max<int64_t>(bytes, 1), kGranule), nullptr));
}

Block Pool::share(std::byte* address) {
  return {address, [pool = shared_from_this()](std::byte* block) { pool->give_back(block); }};
}

std::byte* Pool::take_rounded(int64_t bytes, const Stream* stream, CUstream foreign) {
  if (std::byte* address = reuse(bytes, stream, foreign)) return address;
  if (std::byte* address = try_to_grow(bytes, foreign)) return address;
  trim();
  if (std::byte* address = try_to_grow(bytes, foreign)) return address;
  drop_graphs();
  if (std::byte* address = try_to_grow(bytes, foreign)) return address;
  require_within_limit(bytes);
  const int64_t used = use().used;
  fail<OutOfMemory>(
      "out of {} memory: cannot allocate {} bytes beside the {} in use; free some or use smaller "
      "inputs",
      kind_ == Kind::Device ? "GPU" : "pinned host", bytes, used);
}

void Pool::require_within_limit(int64_t bytes) const {
  const int64_t used = use().used;
  require<OutOfMemory>(
      limit_ == 0 || used + bytes <= limit_,
      "out of GPU memory: {} bytes more than the {} in use would pass gpu_mem_limit, which is "
      "{}; raise it or use smaller inputs",
      bytes, used, limit_);
}

Block Pool::borrow(Block block, int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kGranule);
  require_within_limit(bytes);
  const auto count = [pool = shared_from_this()](int64_t more) {
    const std::scoped_lock lock(pool->mutex_);
    pool->use_.used += more;
    pool->use_.held += more;
    pool->use_.peak = std::max(pool->use_.peak, pool->use_.held);
  };
  count(bytes);
  std::byte* address = block.get();
  return {address, [block = std::move(block), count, bytes](std::byte*) { count(-bytes); }};
}

std::byte* Pool::reuse(int64_t bytes, const Stream* stream, CUstream foreign) {
  std::vector<std::shared_ptr<Stream>>
      seen;  // If the last owners, they must not die under the lock.
  const auto is_passed = [&](const Mark& mark) {
    const std::shared_ptr<Stream>& marked = seen.emplace_back(mark.stream.lock());
    return !marked || marked.get() == stream || marked->completed() >= mark.submitted;
  };
  const std::scoped_lock lock(mutex_);
  for (auto [idle, end] = idle_.equal_range(bytes); idle != end; ++idle) {
    if (idle->second.foreign != nullptr && idle->second.foreign != foreign) continue;
    if (!std::ranges::all_of(idle->second.marks, is_passed)) continue;
    std::byte* address = idle->second.address;
    used_.emplace(address, Used{bytes, stream, foreign});
    use_.used += bytes;
    idle_.erase(idle);
    return address;
  }
  return nullptr;
}

std::byte* Pool::try_to_grow(int64_t bytes, CUstream foreign) {
  const CurrentContext context(gpu_);
  const std::scoped_lock lock(mutex_);
  if (!fits(bytes)) return nullptr;
  CUdeviceptr device = 0;
  void* host = nullptr;
  const CUresult result =
      kind_ == Kind::Device
          ? driver().MemAlloc(&device, bytes)
          : driver().MemHostAlloc(&host, bytes,
                                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate memory");
  std::byte* address = kind_ == Kind::Device ? from_device(device) : static_cast<std::byte*>(host);
  used_.emplace(address, Used{bytes, nullptr, foreign});
  use_.used += bytes;
  use_.held += bytes;
  use_.peak = std::max(use_.peak, use_.held);
  return address;
}

void Pool::give_back(std::byte* address) noexcept try {
  const std::vector<std::shared_ptr<Stream>> busy = Stream::busy(gpu_);
  const std::scoped_lock lock(mutex_);
  const auto block = used_.extract(address);
  if (block.empty()) return;
  const Used& used = block.mapped();
  use_.used -= used.bytes;
  Idle idle{address, used.foreign};
  for (const std::shared_ptr<Stream>& stream : busy) {
    if (stream.get() != used.taker && !stream->has_submitted_since(used.since)) continue;
    idle.marks.push_back({stream, stream->submitted()});
  }
  idle_.emplace(used.bytes, std::move(idle));
} catch (...) {  // NOLINT(bugprone-empty-catch): with no host memory left, the block is only lost.
}

bool Pool::holds(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const std::scoped_lock lock(mutex_);
  auto block = used_.upper_bound(byte);
  if (block == used_.begin()) return false;
  --block;
  return std::less()(byte, static_cast<const std::byte*>(block->first + block->second.bytes));
}

bool Pool::has_room(int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return fits(bytes);
}

Pool::KeptGraph Pool::keep(Owned<CUgraphExec> graph, int64_t bytes) {
  const auto release = [pool = shared_from_this()](const std::weak_ptr<CUgraphExec_st>* key) {
    std::unique_lock lock(pool->mutex_);
    const auto entry = pool->graphs_.extract(key);
    if (!entry.empty()) pool->use_.graphs -= entry.mapped().second;
    lock.unlock();
    delete key;
  };
  KeptGraph kept(new std::weak_ptr(graph), release);
  const std::scoped_lock lock(mutex_);
  if (!fits(bytes)) return kept;
  graphs_.try_emplace(kept.get(), graph, bytes);
  use_.graphs += bytes;
  return kept;
}

// The driver would free a running graph only later.
void Pool::drop_graphs() {
  std::unique_lock lock(mutex_);
  const auto dropped = std::exchange(graphs_, {});
  use_.graphs = 0;
  lock.unlock();
  if (!dropped.empty()) Stream::wait_for_all(gpu_);
}

void Pool::trim() {
  std::unique_lock lock(mutex_);
  std::multimap<int64_t, Idle> freed = std::exchange(idle_, {});
  for (const auto& [bytes, idle] : freed) use_.held -= bytes;
  lock.unlock();
  if (freed.empty()) return;
  try {
    Stream::wait_for_all(gpu_);
    const CurrentContext context(gpu_);
    for (const auto& [bytes, idle] : freed) {
      if (kind_ == Kind::Device) {
        driver().MemFree(to_device(idle.address));
      } else {
        driver().MemFreeHost(idle.address);
      }
    }
  } catch (...) {  // None has been freed.
    lock.lock();
    for (const auto& [bytes, idle] : freed) use_.held += bytes;
    idle_.merge(freed);
    throw;
  }
}

runtime::MemoryUse Pool::use() const {
  const std::scoped_lock lock(mutex_);
  return use_;
}

Pool& pinned_pool(const Gpu& gpu) {
  static const auto& pools = *new auto(transformed(find_gpus().gpus, [](const Gpu& each) {
    return std::make_shared<Pool>(each, Pool::Kind::Pinned, 0);
  }));
  return *pools[gpu.ordinal];
}

}  // namespace strobe::cuda

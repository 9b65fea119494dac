#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/block.h"
#include "cuda/runtime/stream.h"
#include "runtime/backend.h"

namespace strobe::cuda {

// A caching allocator of GPU or pinned memory. Safe to use from any thread.
//
// ORT frees a tensor while work on it is still queued, and does not say on which stream. So a freed
// block remembers how far each busy stream that may have used it had got. It is given out again
// once they have all passed that point, or at once for work on the only stream that has not. A
// stream that queued nothing while the block was out cannot have used it, so one long Run holds up
// few blocks.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  enum class Kind : uint8_t { Device, Pinned };

  // A limit of 0 is none. Make it with make_shared: its blocks keep it alive.
  Pool(const Gpu& gpu, Kind kind, int64_t limit) : gpu_(gpu), kind_(kind), limit_(limit) {}
  ~Pool();

  const Gpu& gpu() const { return gpu_; }

  // `stream` is where the block will be used, or null if anywhere, the host included.
  std::byte* take(int64_t bytes, const Stream* stream);
  // For another provider's stream, whose progress is unknown. Only that stream gets it again.
  std::byte* take_for_foreign(int64_t bytes, CUstream stream);
  void give_back(std::byte* address) noexcept;
  // Whether the address lies in a block that is in use.
  bool holds(const void* address) const;
  Block allocate(int64_t bytes, const Stream* stream);
  // For memory that will hardly be reused, which is therefore not rounded up.
  Block allocate_exactly(int64_t bytes);

  // Counts another pool's block as if it were its own, for as long as the result lives.
  Block borrow(Block block, int64_t bytes);

  // Counts against the limit a CUDA graph, whose memory is the driver's. The pool holds the graph
  // as long as the result lives, unless a block needs its room.
  using KeptGraph = std::shared_ptr<const std::weak_ptr<CUgraphExec_st>>;
  bool has_room(int64_t bytes) const;
  KeptGraph keep(Owned<CUgraphExec> graph, int64_t bytes);

  // Frees every block that is not in use.
  void trim();
  runtime::MemoryUse use() const;

 private:
  struct Mark {
    std::weak_ptr<Stream> stream;
    uint64_t submitted;
  };
  struct Used {
    int64_t bytes;
    // Only compared. It may still have work on the block from an earlier owner.
    const Stream* taker;
    CUstream foreign = nullptr;
    uint64_t since = Stream::now();
  };
  struct Idle {
    std::byte* address;
    CUstream foreign;
    std::vector<Mark> marks;
  };

  std::byte* take_rounded(int64_t bytes, const Stream* stream, CUstream foreign = nullptr);
  std::byte* reuse(int64_t bytes, const Stream* stream, CUstream foreign);
  std::byte* try_to_grow(int64_t bytes, CUstream foreign);
  Block share(std::byte* address);
  void drop_graphs();
  void require_within_limit(int64_t bytes) const;
  bool fits(int64_t bytes) const {
    return limit_ == 0 || use_.held + use_.graphs + bytes <= limit_;
  }

  const Gpu& gpu_;
  Kind kind_;
  int64_t limit_;
  mutable std::mutex mutex_;
  std::map<std::byte*, Used, std::less<>> used_;
  std::multimap<int64_t, Idle> idle_;
  std::map<const void*, std::pair<Owned<CUgraphExec>, int64_t>> graphs_;  // By their KeptGraph.
  std::set<CUstream> foreign_streams_;
  runtime::MemoryUse use_;
};

// The process's pinned memory for a GPU.
Pool& pinned_pool(const Gpu& gpu);

}  // namespace strobe::cuda

#include "cuda/runtime/fault_flags.h"

#include <algorithm>
#include <utility>

#include "cuda/runtime/pool.h"
#include "ir/routines.h"

namespace strobe::cuda {

void FaultFlags::describe(const Gpu& gpu, std::vector<IndexCheck> checks) {
  const bool moves = std::exchange(count_, checks.size()) != checks.size();
  check_.reset();
  if (checks.empty()) return;
  if (moves) {
    block_ = pinned_pool(gpu).allocate(std::ssize(checks) * int64_t{sizeof(int64_t)}, nullptr);
    check(driver().MemHostGetDevicePointer(&device_, block_.get(), 0), "map pinned memory");
    std::fill_n(reinterpret_cast<int64_t*>(block_.get()), checks.size(), 0);
  }
  check_ = std::make_shared<std::function<void()>>([block = block_, checks = std::move(checks)] {
    const std::span flags(reinterpret_cast<int64_t*>(block.get()), checks.size());
    const auto set = std::ranges::find_if(flags, [](int64_t flag) { return flag != 0; });
    if (set == flags.end()) return;
    const IndexCheck& failed = checks[set - flags.begin()];
    const auto value = static_cast<int64_t>(static_cast<uint64_t>(*set) + failed.base);
    std::ranges::fill(flags, 0);
    throw Error(ir::out_of_range(failed.what, value, failed.low, failed.high));
  });
}

void FaultFlags::watch(Stream& stream) const {
  if (check_) stream.check_at_finish(check_);
}

}  // namespace strobe::cuda

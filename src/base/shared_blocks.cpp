#include "base/shared_blocks.h"

#include <unordered_map>

#include "base/process.h"

namespace strobe {
namespace {

struct SharedBlocks {
  std::unordered_map<std::string, std::weak_ptr<std::byte>> by_key;
  size_t alive_at_sweep = 0;
};

SharedBlocks& shared_blocks() {
  static SharedBlocks& all = *new SharedBlocks;  // Sessions may outlive static objects.
  return all;
}

}  // namespace

Block find_shared(const std::string& key) {
  const std::scoped_lock lock(fork_safe_mutex());
  const auto found = shared_blocks().by_key.find(key);
  return found != shared_blocks().by_key.end() ? found->second.lock() : nullptr;
}

Block share(const std::string& key, Block block) {
  // A weak pointer keeps a deleter, and with it whatever that holds, such as a GPU's pool.
  std::byte* address = block.get();
  Block offered(address, [block = std::move(block)](std::byte*) mutable { block.reset(); });
  const std::scoped_lock lock(fork_safe_mutex());
  auto& [by_key, alive_at_sweep] = shared_blocks();
  if (by_key.size() > 2 * alive_at_sweep) {
    std::erase_if(by_key, [](const auto& entry) { return entry.second.expired(); });
    alive_at_sweep = by_key.size();
  }
  std::weak_ptr<std::byte>& known = by_key[key];
  if (Block earlier = known.lock()) return earlier;
  known = offered;
  return offered;
}

}  // namespace strobe

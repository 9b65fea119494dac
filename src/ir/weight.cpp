#include "ir/weight.h"

#include <numeric>

namespace strobe::ir {

Weight::Weight(std::string name, DType type, std::vector<int64_t> dims, Block bytes)
    : name_(std::move(name)),
      type_(type),
      dims_(std::move(dims)),
      held_(std::move(bytes)),
      lent_(held_) {}

int64_t Weight::elements() const {
  return std::accumulate(dims_.begin(), dims_.end(), int64_t{1}, std::multiplies());
}

Block Weight::bytes() const {
  const std::scoped_lock lock(mutex_);
  if (Block bytes = lent_.lock()) return bytes;
  Block bytes = allocate_host(byte_count());
  restore_(bytes.get());
  lent_ = bytes;
  return bytes;
}

bool Weight::is_held() const {
  const std::scoped_lock lock(mutex_);
  return held_ != nullptr;
}

void Weight::release(std::function<void(std::byte*)> restore) const {
  const std::scoped_lock lock(mutex_);
  restore_ = std::move(restore);
  held_.reset();
}

}  // namespace strobe::ir

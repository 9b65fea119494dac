#include "ir/weight.h"

#include <cstring>
#include <numeric>

#include "base/hash.h"

namespace strobe::ir {

Weight::Weight(std::string name, DType type, std::vector<int64_t> dims, Contents contents)
    : name_(std::move(name)),
      type_(type),
      dims_(std::move(dims)),
      is_mapped_(contents.is_mapped),
      is_borrowed_(contents.is_borrowed),
      digest_(std::move(contents.digest)),
      held_(std::move(contents.bytes)),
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

Block Weight::own_bytes() const {
  if (!is_borrowed_) return bytes();
  Block copy = allocate_host(byte_count());
  std::memcpy(copy.get(), bytes().get(), byte_count());
  return copy;
}

const std::string& Weight::digest(const ParallelFor& parallel_for) const {
  const std::scoped_lock lock(digesting_);
  if (digest_.empty()) digest_ = digest_of(view_of(bytes(), byte_count()), parallel_for);
  return digest_;
}

void Weight::hold(Block bytes) const {
  const std::scoped_lock lock(mutex_);
  lent_ = held_ = std::move(bytes);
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

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

namespace strobe {

// Shared ownership of bytes. A back end's blocks may be device memory that the host cannot touch.
using Block = std::shared_ptr<std::byte>;

inline constexpr int64_t kHostAlignment = 64;

// Zeroed host memory. Large blocks go back to the system as soon as they are released.
Block allocate_host(int64_t bytes);

inline std::string_view view_of(const Block& host, int64_t bytes) {
  return {reinterpret_cast<const char*>(host.get()), static_cast<size_t>(bytes)};
}

// Host memory that is kept between uses and replaced, contents lost, when a use needs more.
class Scratch {
 public:
  std::byte* reserve(int64_t bytes) {
    largest_request_ = std::max(largest_request_, bytes);
    if (bytes > capacity_) {
      block_ = allocate_host(bytes);
      capacity_ = bytes;
    }
    return block_.get();
  }

  // Since this was last asked.
  int64_t take_largest_request() { return std::exchange(largest_request_, 0); }

 private:
  Block block_;
  int64_t largest_request_ = 0;
  int64_t capacity_ = 0;
};

}  // namespace strobe

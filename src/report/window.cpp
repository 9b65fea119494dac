#include "report/window.h"

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "report/fields.h"

namespace strobe::report {
namespace {

// Stays in the second-level cache while it is parsed.
constexpr size_t kMinRead = size_t{256} << 10;

}  // namespace

std::string_view Window::ahead(size_t bytes) {
  if (end_ - begin_ < bytes && !ended_) {
    buffer_.erase(buffer_.begin(), buffer_.begin() + static_cast<ptrdiff_t>(begin_));
    dropped_ += static_cast<int64_t>(begin_);
    end_ -= begin_;
    begin_ = 0;
    const size_t capacity = bytes + kMinRead;
    buffer_.resize(capacity + kPadding);
    while (end_ < bytes && !ended_) {
      const auto room = static_cast<int64_t>(capacity - end_);
      const int64_t count = source_.read(source_.context, buffer_.data() + end_, room);
      require(count >= 0 && count <= room, "cannot be read");
      end_ += count;
      ended_ = count == 0;
    }
    buffer_[end_] = '\0';
  }
  return {buffer_.data() + begin_, end_ - begin_};
}

int Window::peek() {
  for (std::string_view text = ahead(1); !text.empty(); text = ahead(1)) {
    const size_t next = std::min(text.find_first_not_of(kWhiteSpace), text.size());
    consume(next);
    if (next < text.size()) return static_cast<unsigned char>(text[next]);
  }
  return EOF;
}

bool Window::take(char expected) {
  if (peek() != expected) return false;
  consume(1);
  return true;
}

}  // namespace strobe::report

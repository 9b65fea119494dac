#include "ort/profiling/open_run.h"

#include <utility>

namespace strobe::ort {

OpenRun::OpenRun(const std::shared_ptr<const void>& owner) : owner_(owner.get()), life_(owner) {
  struct Closer {
    ~Closer() {
      while (innermost() != nullptr) delete innermost();
    }
  };
  thread_local const Closer at_thread_end;
}

std::unique_ptr<OpenRun> OpenRun::take(const void* owner) noexcept {
  for (OpenRun* next = innermost(); next != nullptr;) {
    OpenRun* run = std::exchange(next, next->outer());
    if (run->life_.expired()) {
      delete run;
    } else if (run->owner_ == owner) {
      return std::unique_ptr<OpenRun>(run);
    }
  }
  return nullptr;
}

}  // namespace strobe::ort

#include "cuda/cupti/callers.h"

#include <limits>

namespace strobe::cuda {

uint64_t Callers::open(Caller caller) {
  auto shared = std::make_shared<const Caller>(std::move(caller));
  const std::scoped_lock lock(mutex_);
  entries_[++last_] = {std::move(shared), std::numeric_limits<int64_t>::max()};
  return last_;
}

void Callers::close(uint64_t number, bool has_launched) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(number);
  if (found == entries_.end()) return;
  found->second.closed_ns = trace::now_ns();
  found->second.has_launched = has_launched;
}

std::shared_ptr<const Caller> Callers::find(uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(number);
  if (found == entries_.end()) return nullptr;
  found->second.is_found = true;
  return found->second.caller;
}

void Callers::forget_closed_before(int64_t time_ns) {
  std::vector<std::shared_ptr<const Caller>> unheard;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const auto& numbered) {
      const Entry& entry = numbered.second;
      if (entry.closed_ns >= time_ns) return false;
      if (entry.has_launched && !entry.is_found) unheard.push_back(entry.caller);
      return true;
    });
  }
  for (const std::shared_ptr<const Caller>& caller : unheard) {
    for (const Caller::Listener& listener : caller->listeners) {
      if (const auto recorder = listener.recorder.lock()) recorder->count({.records = 1});
    }
  }
}

}  // namespace strobe::cuda

#include "cuda/runtime/step_timer.h"

#include "base/try_to.h"

namespace strobe::cuda {

void StepTimer::mark(size_t index, CUstream stream) noexcept {
  is_sound_ = (index == 0 || is_sound_) && try_to([&] {
                if (index == events_.size()) events_.push_back(make_event(gpu_, CU_EVENT_DEFAULT));
                check(driver().EventRecord(events_[index].get(), stream), "time a step");
              });
}

trace::StepTimes StepTimer::read() noexcept {
  trace::StepTimes times;
  if (!is_sound_) return times;
  const bool is_read = try_to([&] {
    check(driver().EventSynchronize(events_.back().get()), "finish its work");
    const int64_t end_ns = trace::now_ns();
    times.marks.assign(1, 0);
    for (size_t next = 1; next < events_.size(); ++next) {
      float milliseconds = 0;
      check(driver().EventElapsedTime(&milliseconds, events_[next - 1].get(), events_[next].get()),
            "time a step");
      times.marks.push_back(times.last_mark += static_cast<int64_t>(1e6 * milliseconds));
    }
    times.span = {end_ns - times.last_mark, end_ns};
  });
  return is_read ? std::move(times) : trace::StepTimes{};
}

}  // namespace strobe::cuda

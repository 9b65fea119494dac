#include "cuda/cupti/attribution.h"

#include <numeric>

namespace strobe::cuda {
namespace {

int32_t step_of(const Activity& activity, const Caller& caller, uint64_t mark) {
  if (!caller.plan) return -1;
  if (!activity.record.is_replayed || !caller.graph) return Mark::step(mark);
  const auto found = caller.graph->find(static_cast<uint32_t>(activity.graph_node));
  return found != caller.graph->end() ? found->second : -1;
}

}  // namespace

Attribution::Call* Attribution::call_of(const Activity& activity) {
  for (const uint32_t id : {activity.record.correlation, activity.other_correlation}) {
    if (const auto found = calls_.find(id); id != 0 && found != calls_.end()) return &found->second;
  }
  return nullptr;
}

void Attribution::add(Parsed parsed, int64_t now_ns) {
  for (const auto& [correlation, mark] : parsed.marks) calls_[correlation] = {mark, now_ns};
  for (Activity& activity : parsed.activities) waiting_.push_back({std::move(activity), now_ns});
  for (const auto& [activity, came_ns] : waiting_) {
    Call* call = activity.record.is_call() ? call_of(activity) : nullptr;
    const trace::Interval time = activity.record.time;
    if (call != nullptr) call->middle_ns = std::midpoint(time.start_ns, time.end_ns);
  }

  std::map<std::tuple<std::shared_ptr<trace::Recorder>, trace::SessionLabelPtr, uint64_t>,
           trace::Batch>
      batches;
  std::erase_if(waiting_, [&](const Waiting& waiting) {
    const Call* call = call_of(waiting.activity);
    const auto caller = call != nullptr ? callers_.find(Mark::caller(call->mark)) : nullptr;
    if (!caller) return false;
    trace::DeviceRecord record = waiting.activity.record;
    record.thread = caller->thread;
    if (!record.is_call()) {
      record.step = step_of(waiting.activity, *caller, call->mark);
      record.plan = record.step >= 0 ? caller->plan : nullptr;
      record.launch = Mark::of(Mark::caller(call->mark), record.step);
      record.queued_ns = call->middle_ns;
    }
    for (const Caller::Listener& listener : caller->listeners) {
      const std::shared_ptr<trace::Recorder> recorder = listener.recorder.lock();
      if (!recorder) continue;
      if (record.time.start_ns != 0) {
        batches[{recorder, listener.session, listener.tag}].device.push_back(record);
      } else {
        recorder->count({.untimed = 1});
      }
    }
    return true;
  });
  for (auto& [key, batch] : batches) {
    const auto& [recorder, session, tag] = key;
    batch.session = session;
    batch.tag = tag;
    batch.device.shrink_to_fit();
    recorder->add(std::move(batch));
  }
}

int64_t Attribution::forget_before(int64_t time_ns) {
  std::erase_if(calls_, [&](const auto& entry) { return entry.second.came_ns < time_ns; });
  int64_t ownerless = 0;
  std::erase_if(waiting_, [&](const Waiting& waiting) {
    const bool is_old = waiting.came_ns < time_ns;
    ownerless += is_old && !waiting.activity.record.is_call() ? 1 : 0;
    return is_old;
  });
  return ownerless;
}

}  // namespace strobe::cuda

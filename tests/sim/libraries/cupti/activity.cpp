#include "activity.h"

#include <algorithm>

#include "device.h"

namespace sim::cupti {
namespace {

// So that every test has records in several buffers.
constexpr size_t kMaxRecordsInBuffer = 500;
// Neither the steady clock nor the wall clock.
constexpr uint64_t kClockOffset = 1'234'567'890'123'456'789;

}  // namespace

Activities& Activities::instance() {
  static auto& activities = *new Activities;
  return activities;
}

std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>>& Activities::marks() {
  // Never destroyed: a client may pop as its thread ends.
  thread_local auto& stacks = *new std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>>;
  return stacks;
}

uint64_t Activities::timestamp(int64_t steady_ns) const {
  return kClockOffset + steady_ns * mischief.clock_rate;
}

bool Activities::add(const RecordPtr& record, bool is_call) {
  if (!enabled.contains(record->kind())) return false;
  auto buffer = std::ranges::find(buffers_, is_call, &Buffer::is_for_calls);
  if (buffer == buffers_.end() || buffer->is_sealed ||
      buffer->records.size() == kMaxRecordsInBuffer ||
      buffer->used + record->bytes.size() > buffer->size) {
    Buffer fresh{.is_for_calls = is_call};
    size_t most_records = 0;
    if (request != nullptr) request(&fresh.data, &fresh.size, &most_records);
    if (fresh.data == nullptr) {
      ++dropped;
      return false;
    }
    if (reinterpret_cast<uintptr_t>(fresh.data) % 8 != 0 || fresh.size < record->bytes.size()) {
      fault("cupti", "a buffer is too small, or not aligned to 8 bytes");
    }
    buffer = buffers_.insert(buffers_.begin(), std::move(fresh));
  }
  buffer->used += record->bytes.size();
  buffer->records.push_back(record);
  return true;
}

void Activities::called(const char* function, uint32_t correlation, int64_t start_ns,
                        int64_t end_ns) {
  const std::scoped_lock lock(mutex);
  const RecordPtr record = call_record(function, correlation);
  // A mark comes only beside the record of a call.
  if (!record || !enabled.contains(record->kind())) return;
  for (const auto& [kind, stack] : marks()) {
    if (!stack.empty()) add(mark_record(kind, stack.back(), correlation), true);
  }
  record->set_time(timestamp(start_ns), timestamp(end_ns));
  add(record, true);
}

Tracer::Finish Activities::issued(const Activity& activity, const Issue& issue) {
  const std::scoped_lock lock(mutex);
  const RecordPtr record = work_record(activity, issue);
  if (!enabled.contains(record->kind())) return nullptr;
  const auto is_due = [&, turn = ++works_](int64_t every) {
    return every > 0 && turn % every == 0;
  };
  if (is_due(mischief.drop_every)) {
    ++dropped;
    return nullptr;
  }
  if (!add(record, false)) return nullptr;
  record->is_complete = false;
  return [this, record, is_timed = !is_due(mischief.untime_every)](int64_t start, int64_t end) {
    const std::scoped_lock finishing(mutex);
    if (is_timed) record->set_time(timestamp(start), timestamp(end));
    record->is_complete = true;
  };
}

void Activities::flush(bool is_forced) {
  buffers_.remove_if([&](Buffer& buffer) {
    const bool is_late = buffer.is_for_calls && !buffer.is_sealed;
    buffer.is_sealed |= buffer.is_for_calls;
    const bool is_complete = std::ranges::all_of(
        buffer.records, [](const RecordPtr& record) { return record->is_complete; });
    if (!is_forced && (is_late || !is_complete)) return false;
    std::ranges::reverse(buffer.records);
    uint8_t* next = buffer.data;
    for (const RecordPtr& record : buffer.records)
      next = std::ranges::copy(record->bytes, next).out;
    complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
    return true;
  });
}

}  // namespace sim::cupti

#include "trace/record.h"

#include <algorithm>

namespace strobe::trace {

double StepTimes::ns_per_mark() const {
  if (marks.empty()) return 0;
  return static_cast<double>(span.end_ns - span.start_ns) /
         static_cast<double>(std::max<int64_t>(last_mark - marks[0], 1));
}

Interval StepTimes::operator[](size_t step) const {
  const int64_t length = span.end_ns - span.start_ns;
  const double rate = ns_per_mark();
  // Clamped, in case the thread moved to a core whose counter differs.
  const auto at = [&](size_t mark) {
    const auto offset = static_cast<int64_t>(rate * static_cast<double>(marks[mark] - marks[0]));
    return span.start_ns + std::clamp<int64_t>(offset, 0, length);
  };
  const int64_t start = at(step);
  return {start, std::max(start, at(step + 1))};
}

int64_t NodeRecord::footprint() const {
  size_t bytes = sizeof(*this) + name.size() + provider.size() + input_shapes.size() +
                 output_shapes.size() + inputs.size() * sizeof(NamedShape);
  for (const NamedShape& input : inputs) bytes += input.name.size();
  return static_cast<int64_t>(bytes);
}

int64_t Batch::steps() const {
  int64_t count = std::ssize(nodes);
  for (const StageRecord& stage : stages) count += std::ssize(*stage.plan);
  return count;
}

int64_t Batch::footprint() const {
  constexpr size_t kBookkeeping = 192;  // The recorder's, and the allocator's.
  constexpr size_t kPerAllocation = 16;
  size_t bytes = sizeof(Batch) + kBookkeeping + stages.capacity() * sizeof(StageRecord) +
                 notes.capacity() * sizeof(Note) + device.capacity() * sizeof(DeviceRecord);
  for (const StageRecord& stage : stages) {
    bytes += stage.steps.marks.capacity() * sizeof(int64_t) + kPerAllocation;
  }
  for (const Note& note : notes)
    bytes += note.input_shapes.capacity() + note.step.capacity() + note.choice.capacity();
  for (const NodeRecord& node : nodes) bytes += node.footprint();
  bytes += inputs.size() + (span ? sizeof(Span) + span->name.size() + span->args.size() : 0);
  return static_cast<int64_t>(bytes) + label_bytes;
}

}  // namespace strobe::trace

#include "runtime/room.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "ir/limits.h"

namespace strobe::runtime {
namespace {

// More than any machine has, and little enough to add two.
constexpr int64_t kMaxCountedBytes = int64_t{1} << 61;

int64_t output_bytes(const plan::Buffer& buffer, ir::TapeValues values) {
  if (buffer.kind != plan::Buffer::Kind::Output) return 0;
  return std::min(buffer.elements.in(values), ir::kMaxElements) * byte_size(buffer.type);
}

int64_t all_output_bytes(const plan::Plan& plan, ir::TapeValues values) {
  int64_t bytes = 0;
  for (const plan::Buffer& buffer : plan.buffers) {
    bytes = std::min(bytes + output_bytes(buffer, values), kMaxCountedBytes);
  }
  return bytes;
}

}  // namespace

void require_bounded_work(const Backend& backend, const plan::Plan& plan, ir::TapeValues values) {
  const int64_t most = backend.is_host() ? ir::kMaxPointsOnHost : ir::kMaxPointsOnGpu;
  for (const plan::Step& step : plan.steps) {
    for (const plan::Step& leaf : leaves_of(step)) {
      const auto* kernel = std::get_if<plan::Kernel>(&leaf.work);
      if (kernel == nullptr) continue;
      int64_t points = 1;  // The step's cost has this product on the tape, so it cannot overflow.
      for (const ir::Size extent : kernel->extents) points *= extent.in(values);
      require(points <= most,
              "the step '{}' would visit {} elements, and the limit is {}; use smaller inputs",
              leaf.name, points, most);
    }
  }
}

void require_room_on_host(const plan::Plan& plan, ir::TapeValues values) {
  require_host_memory_with_reuse(all_output_bytes(plan, values) +
                                 std::min(plan.arena_bytes.in(values), kMaxCountedBytes));
}

void secure_outputs_on_host(const plan::Plan& plan, ir::TapeValues values,
                            std::span<std::byte* const> outputs) {
  if (all_output_bytes(plan, values) < kCheckedBytes) return;
  std::vector<std::span<std::byte>> ranges;
  for (const plan::Buffer& buffer : plan.buffers) {
    const int64_t bytes = output_bytes(buffer, values);
    if (bytes > 0) ranges.emplace_back(outputs[buffer.index], bytes);
  }
  secure_host_memory(ranges);
}

}  // namespace strobe::runtime

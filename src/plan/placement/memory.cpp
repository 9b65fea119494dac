#include "plan/placement/memory.h"

#include <map>

namespace strobe::plan {

void plan_memory(Plan& plan) {
  std::vector<size_t> last_step(plan.buffers.size());
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    for (const int buffer : buffers_of(plan.steps[step])) last_step[buffer] = step;
  }

  std::vector<int> slot_of(plan.buffers.size(), kAbsent);
  std::vector<Size> slot_bytes;
  std::multimap<int64_t, int> free_slots;
  // The smallest free slot that is big enough, or else the biggest, which grows.
  const auto take_slot = [&](Size bytes) {
    if (free_slots.empty()) {
      slot_bytes.push_back(bytes);
      return static_cast<int>(slot_bytes.size()) - 1;
    }
    auto best = free_slots.lower_bound(bytes.sample());
    if (best == free_slots.end()) --best;
    const int slot = free_slots.extract(best).mapped();
    slot_bytes[slot] = larger(slot_bytes[slot], bytes);
    return slot;
  };

  for (size_t step = 0; step < plan.steps.size(); ++step) {
    std::vector<int> ending;
    for (const int buffer : buffers_of(plan.steps[step])) {
      const Buffer& used = plan.buffers[buffer];
      if (used.kind != Buffer::Kind::Temporary) continue;
      if (slot_of[buffer] == kAbsent) {
        slot_of[buffer] = take_slot(used.elements * byte_size(used.type));
      }
      if (last_step[buffer] != step) continue;
      ending.push_back(slot_of[buffer]);
      last_step[buffer] = plan.steps.size();  // A step may list a buffer twice.
    }
    for (const int slot : ending) free_slots.emplace(slot_bytes[slot].sample(), slot);
  }

  std::vector<Size> offsets;
  for (const Size bytes : slot_bytes) {
    offsets.push_back(plan.arena_bytes);
    plan.arena_bytes = plan.arena_bytes + ceil_div(bytes, kArenaAlignment) * kArenaAlignment;
  }
  for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    if (slot_of[buffer] != kAbsent) plan.buffers[buffer].arena_offset = offsets[slot_of[buffer]];
  }
}

}  // namespace strobe::plan

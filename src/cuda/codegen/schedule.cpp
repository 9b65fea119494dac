#include "cuda/codegen/schedule.h"

#include <algorithm>
#include <cstdlib>

#include "base/rounding.h"
#include "cuda/codegen/tiles.h"
#include "plan/fusion/traversals.h"

namespace strobe::cuda {
namespace {

// None of these has been tuned on hardware. They follow from the shape of NVIDIA's GPUs.
constexpr int kMaxWidth = 8;
// Two blocks of 256 on each multiprocessor hide most of the latency of memory.
constexpr int64_t kThreadsToFill = 512;
// A thread given fewer trips than this spends more on combining than on its own points.
constexpr int64_t kMinTrips = 4;
// A row is split among blocks only if each thread still gets this many trips: it costs a launch.
constexpr int64_t kMinSplitTrips = 16;
constexpr int64_t kMaxSplits = 256;
// Registers that a thread may spend on kept values, of the 255 that it can have.
constexpr int64_t kMaxKeptRegisters = 64;
// Neighbouring rows that a block takes if threads share rows that lie side by side.
constexpr int64_t kMinBlockRows = 8;
// Up to one point for each thread that a multiprocessor can hold, a kernel is small.
constexpr int64_t kResidentThreads = 2048;

bool needs_wide_indices(const plan::Kernel& kernel, const Target& target) {
  // Leaves room for the last block's idle threads and a loop's last step.
  constexpr double kLimit = 0x1p30;
  double points = 1;
  for (const ir::Size extent : kernel.extents) points *= static_cast<double>(target(extent));
  const auto is_wide = [&](const ir::Affine& affine) {
    double reach = std::abs(static_cast<double>(target(affine.offset)));
    for (int axis = 0; axis < std::ssize(kernel.extents); ++axis) {
      reach += std::abs(static_cast<double>(target(affine.stride(axis)))) *
               static_cast<double>(target(kernel.extents[axis]));
    }
    return reach >= kLimit;
  };
  for (const plan::Instruction& instruction : kernel.body) {
    for (const ir::Bound& bound : bounds_of(instruction)) {
      if (is_wide(bound.index) || static_cast<double>(target(bound.extent)) >= kLimit) return true;
    }
  }
  return points >= kLimit ||
         std::ranges::any_of(accesses_of(kernel),
                             [&](const plan::Access* access) { return is_wide(access->address); });
}

void choose_width(Schedule& schedule, const plan::Kernel& kernel, const plan::Access& widest,
                  const Target& target) {
  const int axis =
      (schedule.lanes_adjacent ? static_cast<int>(kernel.extents.size()) : kernel.parallel_rank) -
      1;
  if (axis < 0) return;
  schedule.vector_axis = axis;
  // A vector of more than one word would leave gaps between the words that a warp reads at once.
  int64_t largest = byte_size(target.buffers[widest.buffer].type);
  for (const plan::Access* access : accesses_of(kernel)) {
    if (access->address.uses(axis))
      largest = std::max(largest, byte_size(target.buffers[access->buffer].type));
  }
  schedule.width = std::min<int>(kMaxWidth, kBufferAlignment / largest);
  const auto pays = [&] {
    return is_whole_vectors(kernel.extents[axis], schedule, target) &&
           (is_aligned_run(widest.address, schedule, target) ||
            is_aligned_run(kernel.stores[0].access.address, schedule, target));
  };
  while (schedule.width > 1 && !pays()) schedule.width /= 2;
  if (schedule.width == 1) schedule.vector_axis = ir::kAbsent;
  (schedule.lanes_adjacent ? schedule.reduced : schedule.rows) /= schedule.width;
}

// Registers that one trip's kept values take.
int64_t kept_registers(const plan::Kernel& kernel, int width) {
  int64_t registers = 0;
  for (const int index : plan::order_traversals(kernel, true).kept) {
    registers += width * ceil_div(byte_size(kernel.body[index].type), 4);
  }
  return registers;
}

bool is_static(std::span<const ir::Size> extents) {
  return std::ranges::all_of(extents, &ir::Size::is_static);
}

// Lanes for a steady kernel whose rows vary in length: a block if they are few, and else a warp.
void choose_steady_lanes(Schedule& schedule, bool has_static_rows, const Target& target) {
  const bool are_few = has_static_rows && schedule.rows <= target.card.multiprocessors;
  schedule.lanes = are_few ? schedule.threads : kWarp;
  if (!schedule.lanes_adjacent) schedule.lanes = schedule.threads / kWarp;
}

// For rows that lie side by side, the fewest that fill a sector and give a block some length.
int64_t least_block_rows(const Schedule& schedule, int64_t element_bytes) {
  return std::max(kMinBlockRows, kSectorBytes / (schedule.width * element_bytes));
}

// If such rows are few, and too short to split, narrower vectors spread them over more blocks.
void narrow_few_rows(Schedule& schedule, int64_t element_bytes, const Target& target) {
  if (schedule.reduced >= 2 * kMinSplitTrips * schedule.threads / kMinBlockRows) return;
  while (schedule.width > 1 && schedule.width / 2 * element_bytes * kMinBlockRows >= kSectorBytes &&
         schedule.rows < kMinBlockRows * target.card.multiprocessors) {
    schedule.width /= 2;
    schedule.rows *= 2;
  }
  if (schedule.width == 1) schedule.vector_axis = ir::kAbsent;
}

void choose_kept_trips(Schedule& schedule, const plan::Kernel& kernel) {
  const int64_t trips = power_of_two_from(ceil_div(schedule.reduced, schedule.lanes));
  const int64_t registers = kept_registers(kernel, schedule.width) * trips;
  if (schedule.splits == 1 && registers > 0 && registers <= kMaxKeptRegisters) {
    schedule.kept_trips = static_cast<int>(trips);
  }
}

void choose_lanes(Schedule& schedule, const plan::Kernel& kernel, int64_t element_bytes,
                  const Target& target) {
  const std::span extents(kernel.extents);
  const bool has_static_rows = is_static(extents.first(kernel.parallel_rank));
  if (schedule.is_steady && !is_static(extents.subspan(kernel.parallel_rank))) {
    return choose_steady_lanes(schedule, has_static_rows, target);
  }
  const bool ignores_rows = schedule.is_steady && !has_static_rows;
  if (!schedule.lanes_adjacent && !ignores_rows) narrow_few_rows(schedule, element_bytes, target);
  const int64_t rows = ignores_rows ? target.card.multiprocessors * int64_t{2} : schedule.rows;
  const int64_t to_fill = target.card.multiprocessors * kThreadsToFill;
  const int64_t wanted = power_of_two_from(ceil_div(to_fill, rows));
  const int64_t useful = power_of_two_from(ceil_div(schedule.reduced, kMinTrips));
  int64_t lanes = std::min(wanted, useful);
  if (schedule.lanes_adjacent) {
    // A whole warp on a row coalesces best, and enough lanes let it stay in registers.
    lanes = std::max(lanes, std::min<int64_t>(kWarp, power_of_two_from(schedule.reduced)));
    if (kept_registers(kernel, schedule.width) > 0) lanes = std::max(lanes, useful);
    lanes = std::min<int64_t>(lanes, schedule.threads);
  } else {
    lanes = std::min(lanes, schedule.threads / std::min(least_block_rows(schedule, element_bytes),
                                                        power_of_two_from(rows)));
  }
  schedule.lanes = static_cast<int>(lanes);

  if (target.role != Target::Role::Part) {
    const int64_t trips = ceil_div(schedule.reduced, lanes);
    schedule.splits =
        std::clamp<int64_t>(std::min(wanted / lanes, trips / kMinSplitTrips), 1, kMaxSplits);
  }
  choose_kept_trips(schedule, kernel);
}

// Halves the block while there are fewer blocks than multiprocessors.
void spread_over_multiprocessors(Schedule& schedule, const Target& target) {
  const bool is_tied = schedule.splits > 1 || (schedule.lanes > 1 && !schedule.lanes_adjacent);
  if (is_tied || target.role == Target::Role::Part) return;
  int& threads = schedule.launched_threads;
  while (threads > std::max(kWarp, schedule.lanes) &&
         ceil_div(schedule.rows * schedule.lanes, threads) < target.card.multiprocessors) {
    threads /= 2;
  }
}

}  // namespace

bool is_whole_vectors(ir::Size size, const Schedule& schedule, const Target& target) {
  return (schedule.is_steady ? size.known_factor() : target(size)) % schedule.width == 0;
}

bool is_aligned_run(const ir::Affine& address, const Schedule& schedule, const Target& target) {
  const int axis = schedule.vector_axis;
  for (int other = 0; other < std::ssize(address.strides); ++other) {
    if (other != axis && !is_whole_vectors(address.stride(other), schedule, target)) return false;
  }
  return axis != ir::kAbsent && address.stride(axis).is(1) &&
         is_whole_vectors(address.offset, schedule, target);
}

Schedule choose_schedule(const plan::Kernel& kernel, const Target& target) {
  Schedule schedule{.wide_indices = needs_wide_indices(kernel, target)};
  const int rank = static_cast<int>(kernel.extents.size());
  for (int axis = 0; axis < rank; ++axis) {
    (axis < kernel.parallel_rank ? schedule.rows : schedule.reduced) *=
        target(kernel.extents[axis]);
  }
  const bool is_part = target.role == Target::Role::Part;
  if (is_part) schedule.launched_threads = schedule.threads = kChainThreads;
  schedule.is_steady =
      is_part || schedule.rows * schedule.reduced <= target.card.multiprocessors * kResidentThreads;
  const plan::Access& widest = widest_access(kernel, target.values);
  if (rank == kernel.parallel_rank) {
    // What a part reads is in the first-level cache.
    if (!is_part) choose_transposing_tile(schedule, kernel, widest, target);
    if (!schedule.tile.empty()) return schedule;
    choose_width(schedule, kernel, widest, target);
    spread_over_multiprocessors(schedule, target);
    return schedule;
  }
  const auto distance = [&](int axis) { return std::abs(target(widest.address.stride(axis))); };
  schedule.lanes_adjacent =
      kernel.parallel_rank == 0 || distance(rank - 1) < distance(kernel.parallel_rank - 1);
  choose_width(schedule, kernel, widest, target);
  if (!is_part && slides_a_window(kernel, widest.address, target) && !schedule.lanes_adjacent) {
    choose_window_tile(schedule, kernel, widest.address, target);
    choose_kept_trips(schedule, kernel);
  } else {
    choose_lanes(schedule, kernel, byte_size(target.buffers[widest.buffer].type), target);
  }
  if (schedule.tile.empty()) spread_over_multiprocessors(schedule, target);
  return schedule;
}

}  // namespace strobe::cuda

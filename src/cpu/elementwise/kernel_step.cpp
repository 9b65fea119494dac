// How a kernel is cut up for the threads.

#include <algorithm>

#include "cpu/elementwise/boxes.h"
#include "cpu/elementwise/casts.h"
#include "cpu/elementwise/evaluator.h"
#include "cpu/elementwise/unrolling.h"
#include "cpu/elementwise/weighted_gather.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"
#include "cpu/windows/window_kernel.h"

namespace strobe::cpu {
namespace {

std::vector<TiledKernel> tile_boxes(const plan::Kernel& kernel, const Binding& binding) {
  std::vector<TiledKernel> boxes;
  for (plan::Kernel& box : split_into_boxes(kernel, binding.values)) {
    join_casts(box);  // Without its choices, it may only move what it widens.
    boxes.push_back(tile_kernel(box, binding));
  }
  if (boxes.empty()) boxes.push_back(tile_kernel(kernel, binding));
  return boxes;
}

int64_t cycles_of(const std::vector<TiledKernel>& boxes) {
  int64_t cycles = 0;
  for (const TiledKernel& box : boxes) cycles += box.cycles;
  return cycles;
}

BoundStep bind_shares(TiledKernel tiled, const Microkernels& microkernels) {
  return [tiled = std::move(tiled), &microkernels](const Launch& launch) {
    std::byte* partials = launch.workspace.reserve(tiled.shares * tiled.share_bytes);
    for (size_t traversal = 0; traversal < tiled.traversals.size(); ++traversal) {
      const int64_t count = tiled.traversals[traversal].during.empty() ? 1 : tiled.shares;
      for_ranges(launch.queue, count, count, [&](int64_t first, int64_t end) {
        for (int64_t share = first; share < end; ++share) {
          run_share(tiled, microkernels, launch.buffers, traversal, share, partials);
        }
      });
    }
  };
}

}  // namespace

BoundStep bind_step(const plan::Kernel& kernel, const Binding& binding) {
  for (const auto bind : {bind_windows, bind_weighted_gather}) {
    if (std::optional<BoundStep> bound = bind(kernel, binding)) return std::move(*bound);
  }
  // Less work than this would never pay for a second tiling.
  constexpr int64_t kWorthUnrolling = 5'000;
  std::vector<TiledKernel> boxes = tile_boxes(kernel, binding);
  if (cycles_of(boxes) >= kWorthUnrolling) {
    if (const std::optional<plan::Kernel> flat = unrolled(kernel, binding.values)) {
      std::vector<TiledKernel> others = tile_boxes(*flat, binding);
      if (cycles_of(others) < cycles_of(boxes)) {
        binding.choices.count("unrolled_reduction");
        boxes = std::move(others);
      }
    }
  }
  if (boxes.size() > 1) binding.choices.count("boxes");
  if (boxes.size() == 1 && boxes[0].shares > 1) {
    binding.choices.count("shared_reduction");
    return bind_shares(std::move(boxes[0]), binding.microkernels);
  }
  int64_t most_tiles = 0;
  for (const TiledKernel& box : boxes) most_tiles = std::max(most_tiles, box.parallel_tiles);
  const int64_t tasks = std::min(task_count(cycles_of(boxes)), most_tiles);
  return [boxes = std::move(boxes), tasks,
          &microkernels = binding.microkernels](const Launch& launch) {
    // A task takes its share of every box, since boxes side by side share cache lines.
    for_ranges(launch.queue, tasks, tasks, [&](int64_t first, int64_t end) {
      for (const TiledKernel& box : boxes) {
        const int64_t from = first == 0 ? 0 : part_start(box.parallel_tiles, first, tasks);
        const int64_t to =
            end == tasks ? box.parallel_tiles : part_start(box.parallel_tiles, end, tasks);
        if (from < to) run_tiles(box, microkernels, launch.buffers, from, to);
      }
    });
  };
}

}  // namespace strobe::cpu

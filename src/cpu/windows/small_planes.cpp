// Windows in planes whose rows would leave many lanes empty. Each plane gets a lane instead.

#include <algorithm>

#include "cpu/threading/tasks.h"
#include "cpu/windows/window_kernel.h"

namespace strobe::cpu {
namespace {

// Whether vectors along the rows of results would be mostly full, and cheap to fill.
bool fills_lanes(const WindowKernel& kernel, int64_t lanes) {
  const int column = kernel.parallel_rank - 1;
  const int64_t columns = kernel.extents[column];
  return kernel.in.stride(column) <= 2 && 4 * columns >= 3 * round_up(columns, lanes);
}

}  // namespace

// Axis 0 numbers the planes.
std::optional<BoundStep> bind_small_planes(const WindowKernel& kernel, const Binding& binding) {
  const std::vector<int> points = ir::axis_range(1, kernel.parallel_rank);
  SmallPlanes all{.op = kernel.op,
                  .planes = kernel.extents[0],
                  .in_plane = kernel.in.stride(0),
                  .out_plane = kernel.out.stride(0),
                  .out_size = kernel.points_of(points)};
  // A longer row with one result is cheaper to reduce along its own vectors.
  if (points.empty() && kernel.points_of(kernel.reduced_axes()) >= 4 * kBlock) return std::nullopt;
  const auto cuts_planes = [](const Limit& limit) { return limit.index.stride(0) != 0; };
  if (all.planes < kBlock || all.in_plane > kMaxSmallPlane || all.out_size > kMaxSmallPlane ||
      all.out_plane < all.out_size || kernel.divisor.stride(0) != 0 ||
      std::ranges::any_of(kernel.limits, cuts_planes) ||
      fills_lanes(kernel, binding.microkernels.lanes)) {
    return std::nullopt;
  }
  std::optional<WindowTable> table = kernel.list(points, kernel.reduced_axes(), kernel.limits);
  if (!table) return std::nullopt;
  const auto [start, last] = std::ranges::minmax(table->taps);
  all.in_size = last - start + 1;
  // Less than half a square is not worth transposing.
  if (all.in_size > all.in_plane || 2 * all.in_size < binding.microkernels.lanes)
    return std::nullopt;
  for (int64_t point = 0; point < all.out_size; ++point) {
    if (table->rows[point].out != point) return std::nullopt;
  }
  for (int64_t& tap : table->taps) tap -= start;

  binding.choices.count("small_planes");
  const int64_t cycles =
      all.planes * (all.in_size + all.out_size + std::ssize(table->taps) / 8) / 2;
  return [all, start = start, tasks = task_count(cycles), table = std::move(*table),
          places = kernel.places,
          reduce = binding.microkernels.reduce_small_planes](const Launch& launch) {
    // The microkernel takes two vectors at a time. The last share also has what is left over.
    constexpr int64_t kUnit = 2 * kBlock;
    const int64_t blocks = std::max<int64_t>(all.planes / kUnit, 1);
    for_ranges(launch.queue, blocks, tasks, [&](int64_t first, int64_t end) {
      SmallPlanes some = all;
      some.planes = (end == blocks ? all.planes : end * kUnit) - first * kUnit;
      some.points = table.rows.data();
      some.taps = table.taps.data();
      some.in = places.in.in(launch, start + first * kUnit * all.in_plane);
      some.out = places.out.in(launch, first * kUnit * all.out_plane);
      some.divisor = places.divisor_in(launch, 0);
      reduce(some);
    });
  };
}

}  // namespace strobe::cpu

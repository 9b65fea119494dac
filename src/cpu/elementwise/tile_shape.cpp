#include "cpu/elementwise/tile_shape.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/rounding.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// All of a tile's results together should fit a 32 KiB first-level cache, but a tile must also be
// long enough to pay for calling each operation.
constexpr int64_t kTileBytes = 32 << 10;
constexpr int64_t kMinTile = 1024;
constexpr int64_t kMaxTile = 2048;
// A reduced row up to this long is one tile, so that later traversals need not compute it again.
constexpr int64_t kLongestWholeRow = 4096;
// The width of a transposing tile: whole cache lines on both sides.
constexpr int64_t kTransposeColumns = 64;
constexpr int64_t kPickedColumns = 256;

struct TileShape {
  int row_axis, column_axis;
  TiledKernel::Reduced reduced;
  int64_t rows, columns;
};

// Whether it is a gather with an index that changes along both axes, which may be the same.
bool looks_up_along(const TiledKernel& tiled, const Operation& operation, int one, int other) {
  return operation.kind == Operation::Kind::Gather &&
         std::ranges::any_of(operation.operands, [&](int index) {
           return tiled.operations[index].varies_along(one) &&
                  tiled.operations[index].varies_along(other);
         });
}

int64_t points_that_fit(const TiledKernel& tiled) {
  const bool reduces = tiled.parallel_rank + 1 < std::ssize(tiled.extents);
  int64_t bytes = 1;
  for (const Operation& operation : tiled.operations) {
    // Most of a pipeline's results stay in registers.
    if (operation.axes == 0 || (reduces && operation.narrow)) continue;
    bytes += operation.is_piped ? 1 : operation.element_bytes;
  }
  return std::clamp(kTileBytes / bytes, kMinTile, kMaxTile);
}

TileShape shape_on(const TiledKernel& tiled, int row_axis, int column_axis, int64_t points) {
  const auto is_reduced = [&](int axis) {
    return axis >= tiled.parallel_rank && axis + 1 < std::ssize(tiled.extents);
  };
  using enum TiledKernel::Reduced;
  const auto reduced = is_reduced(column_axis) ? Columns : is_reduced(row_axis) ? Rows : Neither;
  const int64_t height = tiled.extents[row_axis];
  const int64_t width = tiled.extents[column_axis];
  const bool transposes = std::ranges::any_of(tiled.operations, [&](const Operation& each) {
    return each.buffer != ir::kAbsent && each.address.stride(row_axis) == 1 &&
           std::abs(each.address.stride(column_axis)) > 1;
  });
  // Rows share the work of looking up their columns.
  const bool picks_columns = std::ranges::any_of(tiled.operations, [&](const Operation& each) {
    return looks_up_along(tiled, each, column_axis, column_axis) &&
           !looks_up_along(tiled, each, row_axis, column_axis);
  });
  const int64_t most = transposes           ? std::max(kTransposeColumns, points / height)
                       : picks_columns      ? std::max(kPickedColumns, points / height)
                       : reduced == Columns ? kLongestWholeRow
                                            : points;
  const int64_t columns =
      width <= most ? width : round_up(even_piece(width, std::min(most, points)), 2 * kBlock);
  const int64_t rows = std::max<int64_t>(points / columns, 1);
  return {row_axis, column_axis, reduced,
          transposes && rows > kBlock ? std::min(rows / kBlock * kBlock, height)
                                      : even_piece(height, rows),
          std::min(columns, width)};
}

// What moving a tile costs beyond reading or writing as many dense floats.
double access_cycles(const Linear& address, const TileShape& shape) {
  const int64_t down = shape.rows > 1 ? std::abs(address.stride(shape.row_axis)) : 0;
  const int64_t across = shape.columns > 1 ? address.stride(shape.column_axis) : 0;
  const auto rows = static_cast<double>(shape.rows);
  const double points = rows * static_cast<double>(shape.columns);
  if (across == 0 || across == 1) {
    if (shape.rows == 1 || down == across * shape.columns) return 0;
    return std::min(rows * (down > 4 * shape.columns ? 12 : 4), points * 1.5);
  }
  if (across == 2 || (down == 1 && across == shape.rows && across <= 4)) return points * 0.5;
  if (down == 1 && std::min(shape.rows, shape.columns) >= 8) return points * 1.4;
  const bool shares_lines = std::abs(across) < kBlock || (down > 0 && down < kBlock);
  return points * (shares_lines ? 1.5 : 4);
}

double operation_cycles(const TiledKernel& tiled, const Operation& operation,
                        const TileShape& shape) {
  using enum Operation::Kind;
  const auto rows = static_cast<double>(shape.rows);
  const double points = rows * static_cast<double>(shape.columns);
  const double vectors = points / kBlock;
  double cycles = operation.is_piped || operation.kind == Literal ? 6 : 40;
  for (const Limit& limit : operation.limits) {
    const bool down = limit.index.stride(shape.row_axis) != 0;
    const bool across = limit.index.stride(shape.column_axis) != 0;
    cycles += 10 + (down && across ? rows * 60 : across ? rows * 12 : 0);
  }
  switch (operation.kind) {
    case Load:
    case Store: {
      const double stream = operation.varies_along(shape.column_axis) ? vectors * 6 : 0;
      return cycles + stream + access_cycles(operation.address, shape);
    }
    case Gather: {
      const double moving = vectors * 6 + access_cycles(operation.address, shape);
      if (!looks_up_along(tiled, operation, shape.column_axis, shape.column_axis))
        return cycles + rows * 30 + moving;
      const bool by_point = looks_up_along(tiled, operation, shape.row_axis, shape.column_axis);
      return cycles + rows * 30 + points + (by_point ? points : points / rows) * 3;
    }
    case Reduction:
      if (shape.reduced == TiledKernel::Reduced::Neither) return cycles + 40 + vectors * 4;
      if (shape.reduced == TiledKernel::Reduced::Rows) return cycles + rows * 3 + vectors * 2;
      return cycles + rows * 25 + (is_float(operation.type) ? vectors * 2 : points);
    case Map: return cycles + vectors * (is_costly(operation.op) ? 10 : 1);
    case Literal: return cycles;
    default: return cycles + vectors * 4;
  }
}

double kernel_cycles(const TiledKernel& tiled, const TileShape& shape) {
  double cycles = 0;
  for (const Operation& operation : tiled.operations) {
    cycles += operation_cycles(tiled, operation, shape);
  }
  for (int axis = 0; axis < std::ssize(tiled.extents); ++axis) {
    const int64_t step = axis == shape.column_axis ? shape.columns
                         : axis == shape.row_axis  ? shape.rows
                                                   : 1;
    cycles *= static_cast<double>(ceil_div(tiled.extents[axis], step));
  }
  return cycles;
}

void count_tiles(TiledKernel& tiled) {
  tiled.counts.clear();
  tiled.parallel_tiles = tiled.reduced_tiles = 1;
  for (int axis = 0; axis < std::ssize(tiled.extents); ++axis) {
    tiled.counts.push_back(ceil_div(tiled.extents[axis], tiled.steps[axis]));
    (axis < tiled.parallel_rank ? tiled.parallel_tiles : tiled.reduced_tiles) *=
        tiled.counts.back();
  }
}

// Each share repeats what runs once for the row, so that must store nothing.
bool can_share_reduction(const TiledKernel& tiled) {
  const auto stores = [&](int index) {
    return tiled.operations[index].kind == Operation::Kind::Store;
  };
  return tiled.parallel_tiles == 1 && tiled.reduced != TiledKernel::Reduced::Neither &&
         std::ranges::all_of(tiled.traversals, [&](const plan::Traversal& traversal) {
           return traversal.during.empty() || std::ranges::none_of(traversal.before, stores);
         });
}

// A long reduction may leave too few tiles for the threads.
void divide_for_threads(TiledKernel& tiled) {
  const int64_t wanted = std::min(task_count(tiled.cycles), core_count());
  if (tiled.reduced_tiles >= 2 * wanted && can_share_reduction(tiled)) {
    tiled.shares = wanted;
    return;
  }
  for (const int axis : {tiled.row_axis, tiled.column_axis}) {
    const int64_t unit = axis == tiled.row_axis ? 1 : kBlock;
    while (axis < tiled.parallel_rank && tiled.parallel_tiles < wanted &&
           tiled.steps[axis] >= 2 * unit) {
      tiled.steps[axis] = round_up(ceil_div(tiled.steps[axis], 2), unit);
      count_tiles(tiled);
    }
  }
}

}  // namespace

void choose_tile(TiledKernel& tiled) {
  const int spare = static_cast<int>(tiled.extents.size()) - 1;
  // From the innermost, which wins a tie. Only the last reduced axis can be a side.
  std::vector<int> sides;
  for (int axis = spare - 1; axis >= 0; --axis) {
    if (axis < tiled.parallel_rank || axis == spare - 1) sides.push_back(axis);
  }
  const bool reduces_only_floats = std::ranges::all_of(tiled.operations, [](const Operation& each) {
    return each.kind != Operation::Kind::Reduction || each.type == DType::F32;
  });
  const int64_t points = points_that_fit(tiled);
  TileShape best = shape_on(tiled, spare, spare, points);
  double least = sides.empty() ? 0 : std::numeric_limits<double>::infinity();
  for (const int column_axis : sides) {
    for (const int side : sides) {
      const TileShape shape =
          shape_on(tiled, side == column_axis ? spare : side, column_axis, points);
      if (shape.reduced == TiledKernel::Reduced::Rows && !reduces_only_floats) continue;
      const double cycles = kernel_cycles(tiled, shape);
      if (cycles < least * 0.97) best = shape, least = cycles;
    }
  }
  tiled.row_axis = best.row_axis;
  tiled.column_axis = best.column_axis;
  tiled.reduced = best.reduced;
  tiled.cycles = static_cast<int64_t>(std::min(least, 1e15));
  tiled.steps.assign(tiled.extents.size(), 1);
  tiled.steps[best.row_axis] = best.rows;
  tiled.steps[best.column_axis] = best.columns;
  count_tiles(tiled);
  divide_for_threads(tiled);
}

}  // namespace strobe::cpu

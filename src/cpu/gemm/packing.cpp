#include "cpu/gemm/packing.h"

#include <algorithm>

#include "base/rounding.h"
#include "base/text.h"
#include "cpu/conv/winograd.h"
#include "cpu/threading/tasks.h"
#include "runtime/weight_store.h"

namespace strobe::cpu {
namespace {

// One tap of one panel, with its byte offsets in both forms.
struct Piece {
  int64_t source, packed;
  int64_t columns, padding;
  Strides packed_strides;
};

// The packed offsets count from the start of the matrix.
void for_each_piece(const RightSides& sides, const Microkernels& microkernels, int64_t matrix,
                    int64_t column, const auto& visit) {
  constexpr int64_t kFloat = sizeof(float);
  const int64_t rows = std::ssize(sides.taps) * sides.depth;
  const int64_t columns = std::min(microkernels.panel_width, sides.columns - column);
  const int64_t width = sides.packing == Packing::Columns
                            ? columns
                            : (columns + microkernels.lanes - 1) & -microkernels.lanes;
  const Strides strides = sides.packing == Packing::Columns ? Strides{1, rows} : Strides{width, 1};
  int64_t packed = column * rows;
  for (const int64_t tap : sides.taps) {
    const int64_t source = sides.starts[matrix] + tap + column * sides.strides.column;
    visit(Piece{source * kFloat, packed * kFloat, columns, width - columns, strides});
    packed += sides.depth * strides.row;
  }
}

// Calls visit(matrix, first column, the matrix's packed byte offset).
void for_each_panel(const RightSides& sides, const Microkernels& microkernels,
                    const runtime::Queue& queue, const auto& visit) {
  const int64_t panels = ceil_div(sides.columns, microkernels.panel_width);
  const int64_t matrix_bytes = packed_matrix_floats(sides, microkernels) * int64_t{sizeof(float)};
  const auto visit_panels = [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      const auto [matrix, panel] = divide(index, panels);
      visit(matrix, panel * microkernels.panel_width, matrix * matrix_bytes);
    }
  };
  for_ranges(queue, std::ssize(sides.starts) * panels,
             task_count(packed_bytes(sides, microkernels) / 8), visit_panels);
}

void pack_panel(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
                int64_t matrix, int64_t column, std::byte* packed_matrix) {
  const CopyMicrokernel copy = microkernels.copy(sizeof(float));
  for_each_piece(sides, microkernels, matrix, column, [&](const Piece& piece) {
    constexpr float kZero = 0;  // Stale padding could be subnormal, which is slow.
    std::byte* to = packed_matrix + piece.packed;
    copy(source + piece.source, sides.strides, to, piece.packed_strides, sides.depth,
         piece.columns);
    if (piece.padding == 0) return;
    copy(reinterpret_cast<const std::byte*>(&kZero), {0, 0}, to + piece.columns * sizeof(float),
         piece.packed_strides, sides.depth, piece.padding);
  });
}

// Whether the matrices hold each element of the weight exactly once.
bool holds_all(const RightSides& sides, const ir::Weight& weight) {
  const auto distinct = [](std::vector<int64_t> offsets) {
    std::ranges::sort(offsets);
    return std::ranges::adjacent_find(offsets) == offsets.end();
  };
  // A view of a weight can repeat elements only by a stride of zero.
  return distinct(sides.starts) && distinct(sides.taps) &&
         (sides.depth == 1 || sides.strides.row != 0) &&
         (sides.columns == 1 || sides.strides.column != 0) &&
         std::ssize(sides.starts) * std::ssize(sides.taps) * sides.depth * sides.columns *
                 int64_t{sizeof(float)} ==
             weight.byte_count();
}

}  // namespace

const std::byte* Binding::packed(const RightSides& sides) const {
  const auto found = weights.find(sides);
  return found != weights.end() ? found->second.get() : nullptr;
}

int64_t packed_matrix_floats(const RightSides& sides, const Microkernels& microkernels) {
  return std::ssize(sides.taps) * sides.depth *
         round_up(sides.columns, sides.packing == Packing::Columns ? 1 : microkernels.lanes);
}

int64_t packed_bytes(const RightSides& sides, const Microkernels& microkernels) {
  return std::ssize(sides.starts) * packed_matrix_floats(sides, microkernels) *
         int64_t{sizeof(float)};
}

void pack(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
          std::byte* packed, const runtime::Queue& queue) {
  for_each_panel(sides, microkernels, queue, [&](int64_t matrix, int64_t column, int64_t start) {
    pack_panel(sides, microkernels, source, matrix, column, packed + start);
  });
}

void pack_matrix(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
                 int64_t matrix, std::byte* packed) {
  for (int64_t column = 0; column < sides.columns; column += microkernels.panel_width) {
    pack_panel(sides, microkernels, source, matrix, column, packed);
  }
}

std::optional<double> narrow_cost(int64_t taps, int64_t depth, int64_t columns,
                                  const Microkernels& microkernels) {
  // Adding up a vector's lanes takes as long as this many multiply-adds.
  constexpr int64_t kAcross = 6;
  // With a load for each multiply-add, it has two thirds of the dense microkernel's pace.
  const int64_t own = 3 * columns * (taps * ceil_div(depth, microkernels.lanes) + kAcross);
  const int64_t dense = 2 * taps * depth;
  if (columns > microkernels.narrow.columns || own >= dense) return std::nullopt;
  return static_cast<double>(own) / static_cast<double>(dense);
}

Block pack_weight(const RightSides& sides, const Microkernels& microkernels,
                  const ir::WeightPtr& weight, runtime::WeightStore& store,
                  const runtime::Queue& queue) {
  const std::string recipe = fmt::format(
      "{} panels of {} x {} by ({}, {}) at [{}] + [{}] for side {}, narrow {}", microkernels.name,
      sides.depth, sides.columns, sides.strides.row, sides.strides.column, join(sides.starts),
      join(sides.taps), sides.winograd, sides.packing == Packing::Columns);
  const int64_t bytes =
      (sides.winograd != 0 ? transformed_bytes : packed_bytes)(sides, microkernels);
  return store.packed(weight, recipe, bytes, [&] {
    // The transform cannot be undone exactly, so the plain form stays.
    if (sides.winograd != 0)
      return transform_filters(sides, microkernels, weight->bytes().get(), queue);
    Block packed = allocate_host(bytes);
    pack(sides, microkernels, weight->bytes().get(), packed.get(), queue);
    if (!holds_all(sides, *weight)) return packed;
    weight->release([sides, &microkernels, packed](std::byte* plain) {
      for_each_panel(sides, microkernels, {}, [&](int64_t matrix, int64_t column, int64_t start) {
        for_each_piece(sides, microkernels, matrix, column, [&](const Piece& piece) {
          microkernels.copy(sizeof(float))(packed.get() + start + piece.packed,
                                           piece.packed_strides, plain + piece.source,
                                           sides.strides, sides.depth, piece.columns);
        });
      });
    });
    return packed;
  });
}

}  // namespace strobe::cpu

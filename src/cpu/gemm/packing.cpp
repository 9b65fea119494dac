#include "cpu/gemm/packing.h"

#include <algorithm>

#include "base/rounding.h"
#include "base/text.h"
#include "cpu/conv/winograd.h"
#include "cpu/threading/tasks.h"
#include "runtime/weight_store.h"

namespace strobe::cpu {
namespace {

constexpr std::byte kTopBit{0x80};

// Some columns of one matrix.
struct Panel {
  int64_t matrix, column, columns, width;
};

// Some rows of one tap of a panel, with their offsets in elements in both forms.
struct Piece {
  int64_t source, packed, rows;
  Strides source_strides, packed_strides;
};

int64_t elements_in_word(const RightSides& sides) {
  return sides.packing == Packing::Words ? kWordBytes / byte_size(sides.type) : 1;
}

int64_t run_elements(const RightSides& sides) {
  return round_up(sides.run * sides.depth, elements_in_word(sides));
}

bool has_column_sums(const RightSides& sides) {
  return sides.packing == Packing::Words && byte_size(sides.type) == 1;
}

int64_t padded_columns(const RightSides& sides, const Microkernels& microkernels, int64_t columns) {
  const bool pads = sides.packing == Packing::Panels || sides.packing == Packing::Words;
  return pads ? (columns + microkernels.lanes - 1) & -microkernels.lanes : columns;
}

int64_t panel_columns(const RightSides& sides, const Microkernels& microkernels) {
  return sides.packing == Packing::Rows ? sides.columns : microkernels.panel_width;
}

Panel panel_at(const RightSides& sides, const Microkernels& microkernels, int64_t matrix,
               int64_t column) {
  const int64_t columns = std::min(panel_columns(sides, microkernels), sides.columns - column);
  return {matrix, column, columns, padded_columns(sides, microkernels, columns)};
}

// The packed offsets count from the start of the panel. A piece has one place in its words.
void for_each_piece(const RightSides& sides, const Panel& panel, const auto& visit) {
  const int64_t word = elements_in_word(sides);
  const Strides strides = sides.packing == Packing::Columns
                              ? Strides{1, std::ssize(sides.taps) * sides.depth}
                              : Strides{panel.width * word, word};
  for (int64_t tap = 0; tap < std::ssize(sides.taps); ++tap) {
    const int64_t source =
        sides.starts[panel.matrix] + sides.taps[tap] + panel.column * sides.strides.column;
    const int64_t start = tap / sides.run * run_elements(sides) + tap % sides.run * sides.depth;
    for (int64_t k = 0; k < std::min(word, sides.depth); ++k) {
      visit(Piece{source + k * sides.strides.row,
                  (start + k) / word * strides.row + (start + k) % word,
                  ceil_div(sides.depth - k, word),
                  {sides.strides.row * word, sides.strides.column},
                  strides},
            k);
    }
  }
}

// Calls visit(panel, its matrix's packed byte offset).
void for_each_panel(const RightSides& sides, const Microkernels& microkernels,
                    const runtime::Queue& queue, const auto& visit) {
  const int64_t columns = panel_columns(sides, microkernels);
  const int64_t panels = ceil_div(sides.columns, columns);
  const int64_t matrix_bytes = packed_matrix_bytes(sides, microkernels);
  const auto visit_panels = [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      const auto [matrix, panel] = divide(index, panels);
      visit(panel_at(sides, microkernels, matrix, panel * columns), matrix * matrix_bytes);
    }
  };
  for_ranges(queue, std::ssize(sides.starts) * panels,
             task_count(packed_bytes(sides, microkernels) / 8), visit_panels);
}

// They are the product of a row of ones.
void sum_columns(const RightSides& sides, const Microkernels& microkernels, const Panel& panel,
                 const std::byte* packed, std::byte* sums) {
  const std::vector<uint8_t> ones(packed_column_bytes(sides), 1);
  const void* row = ones.data();
  microkernels.dots->bytes.run({.rows = 1,
                                .columns = panel.width,
                                .taps = 1,
                                .depth = std::ssize(ones) / kWordBytes,
                                .a = &row,
                                .b = reinterpret_cast<const float*>(packed),
                                .prefetch = packed,
                                .out = reinterpret_cast<float*>(sums)});
}

void pack_panel(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
                const Panel& panel, std::byte* packed_matrix) {
  const int64_t bytes = byte_size(sides.type);
  const int64_t word = elements_in_word(sides);
  const int64_t column_bytes = packed_column_bytes(sides);
  const std::span packed(packed_matrix + panel.column * column_bytes, panel.width * column_bytes);
  const bool is_unsigned = sides.type == DType::U8;
  const bool is_padded = panel.width > panel.columns || sides.run * sides.depth % word != 0;
  // Stale padding could be subnormal, which is slow.
  if (is_padded) std::ranges::fill(packed, is_unsigned ? kTopBit : std::byte{});
  const bool starts_words = word > 1 && (sides.run == 1 || sides.depth % word == 0);
  for_each_piece(sides, panel, [&](const Piece& piece, int64_t place) {
    const std::byte* from = source + piece.source * bytes;
    std::byte* to = &packed[piece.packed * bytes];
    if (starts_words && sides.strides.column == 1 && !(is_unsigned && is_padded)) {
      for (int64_t k = 0; place == 0 && k < sides.depth; k += word) {
        microkernels.interleave(from + k * sides.strides.row * bytes, bytes, sides.strides.row,
                                std::min(word, sides.depth - k), panel.columns,
                                to + k * panel.width * bytes);
      }
    } else if (starts_words && sides.strides.row == 1 && sides.depth % word == 0 &&
               sides.strides.column % word == 0 &&
               (reinterpret_cast<uintptr_t>(from) - place * bytes) % kWordBytes == 0) {
      if (place > 0) return;
      microkernels.copy(kWordBytes)(from, {1, sides.strides.column / word}, to, {panel.width, 1},
                                    piece.rows, panel.columns);
    } else {
      microkernels.copy(bytes)(from, piece.source_strides, to, piece.packed_strides, piece.rows,
                               panel.columns);
    }
  });
  if (is_unsigned) runtime::invert_top_bits(packed);
  if (!has_column_sums(sides)) return;
  sum_columns(sides, microkernels, panel, packed.data(),
              packed_matrix + packed_panels_bytes(sides, microkernels) + panel.column * kWordBytes);
}

// A matrix's whole panels share their copies, and a narrower last one has its own.
runtime::Unpacking unpacking_of(const RightSides& sides, const Microkernels& microkernels) {
  const int64_t bytes = byte_size(sides.type);
  const int64_t column_elements = packed_column_bytes(sides) / bytes;
  runtime::Unpacking unpacking{.element_bytes = bytes, .inverts_top_bits = sides.type == DType::U8};
  for (int64_t matrix = 0; matrix < std::ssize(sides.starts); ++matrix) {
    const int64_t start = matrix * packed_matrix_bytes(sides, microkernels) / bytes;
    for (int64_t column = 0; column < sides.columns;) {
      const Panel panel = panel_at(sides, microkernels, matrix, column);
      const int64_t panels = (sides.columns - column) / panel.columns;
      // The stride of an axis of one may be anything, and stored ones must be within bounds.
      for_each_piece(sides, panel, [&](const Piece& piece, int64_t) {
        const std::array extents{panels, piece.rows, panel.columns};
        const auto side = [&](int64_t offset, int64_t of_column, Strides strides) {
          runtime::Unpacking::Side made{offset,
                                        {panel.columns * of_column, strides.row, strides.column}};
          for (size_t axis = 0; axis < extents.size(); ++axis)
            if (extents[axis] == 1) made.strides[axis] = 0;
          return made;
        };
        unpacking.copies.push_back(
            {extents,
             side(start + column * column_elements + piece.packed, column_elements,
                  piece.packed_strides),
             side(piece.source, sides.strides.column, piece.source_strides)});
      });
      column += panels * panel.columns;
    }
  }
  return unpacking;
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
                 byte_size(sides.type) ==
             weight.byte_count();
}

}  // namespace

const std::byte* Binding::packed(const RightSides& sides) const {
  const auto found = weights.find(sides);
  return found != weights.end() ? found->second.get() : nullptr;
}

int64_t packed_column_bytes(const RightSides& sides) {
  return std::ssize(sides.taps) / sides.run * run_elements(sides) * byte_size(sides.type);
}

int64_t packed_panels_bytes(const RightSides& sides, const Microkernels& microkernels) {
  return packed_column_bytes(sides) * padded_columns(sides, microkernels, sides.columns);
}

int64_t packed_matrix_bytes(const RightSides& sides, const Microkernels& microkernels) {
  const int64_t sums =
      has_column_sums(sides) ? padded_columns(sides, microkernels, sides.columns) : 0;
  return packed_panels_bytes(sides, microkernels) + sums * kWordBytes;
}

int64_t packed_bytes(const RightSides& sides, const Microkernels& microkernels) {
  return std::ssize(sides.starts) * packed_matrix_bytes(sides, microkernels);
}

void pack(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
          std::byte* packed, const runtime::Queue& queue) {
  for_each_panel(sides, microkernels, queue, [&](const Panel& panel, int64_t start) {
    pack_panel(sides, microkernels, source, panel, packed + start);
  });
}

void pack_matrix(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
                 int64_t matrix, std::byte* packed) {
  for (int64_t column = 0; column < sides.columns; column += panel_columns(sides, microkernels)) {
    pack_panel(sides, microkernels, source, panel_at(sides, microkernels, matrix, column), packed);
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

int64_t kept_bytes(const RightSides& sides, const Microkernels& microkernels) {
  return (sides.winograd != 0 ? transformed_bytes : packed_bytes)(sides, microkernels);
}

Block pack_weight(const RightSides& sides, const Microkernels& microkernels,
                  const ir::WeightPtr& weight, runtime::WeightStore& store, WeightPages& pages,
                  const runtime::Queue& queue) {
  const std::string name = fmt::format(
      "{} panels of {} x {} {} by ({}, {}) at [{}] + [{}] for side {}, packing {} in runs of {}",
      microkernels.name, sides.depth, sides.columns, sides.type, sides.strides.row,
      sides.strides.column, join(sides.starts), join(sides.taps), sides.winograd,
      static_cast<int>(sides.packing), sides.run);
  const int64_t bytes = kept_bytes(sides, microkernels);
  const auto make = [&] {
    Block packed = pages.allocate(bytes);
    (sides.winograd != 0 ? transform_filters : pack)(sides, microkernels, weight->bytes().get(),
                                                     packed.get(), queue);
    return packed;
  };
  runtime::Recipe recipe{name, bytes, make};
  // Winograd's transform cannot be undone exactly.
  if (sides.winograd == 0 && (sides.omits_zeros || holds_all(sides, *weight)))
    recipe.unpacking = [sides, &microkernels] { return unpacking_of(sides, microkernels); };
  return store.packed(weight, recipe, queue);
}

}  // namespace strobe::cpu

// Windows with vectors along the rows: the input rows under a row of results are combined first.

#include <algorithm>

#include "cpu/threading/tasks.h"
#include "cpu/windows/window_kernel.h"

namespace strobe::cpu {
namespace {

constexpr int64_t kMaxWindowSpan = 64;
// The lines of one call take about half of the first-level cache.
constexpr int64_t kLineFloats = 4096;

// The kernel's last parallel axis runs along the rows. One other numbers the planes, and the rest
// the rows of a plane. Its last reduced axis may be a window's taps along a row.
class SlidingRows {
 public:
  SlidingRows(const WindowKernel& kernel, const Microkernels& microkernels)
      : microkernels_(microkernels), places_(kernel.places), all_{.op = kernel.op, .planes = 1} {}

  // False if the axes do not suit.
  bool lay_out(const WindowKernel& kernel) {
    std::vector<int> rows = ir::axis_range(0, kernel.parallel_rank - 1);
    std::vector<int> taps = kernel.reduced_axes();
    std::vector<Limit> limits = kernel.limits;
    if (!take_columns(kernel, taps, limits)) return false;
    // No window may be all padding.
    const int64_t last_start = (all_.columns - 1) * all_.window.stride;
    if (inside_.first >= all_.window.span(1) || inside_.end <= std::max(last_start, inside_.first))
      return false;
    take_planes(kernel, rows);
    std::optional<WindowTable> table = kernel.list(rows, taps, limits);
    if (!table) return false;
    table_ = std::move(*table);
    all_.row_count = std::ssize(table_.rows);
    return true;
  }

  void operator()(const Launch& launch) const {
    const int64_t groups = ceil_div(all_.planes, kPlanesTogether);
    const int64_t cycles = all_.planes * all_.window.span(all_.columns) *
                           (std::ssize(table_.taps) + all_.row_count * all_.window.taps) / 8;
    const int64_t tasks = task_count(cycles);
    // Planes are shared out first, then rows, then columns.
    const int64_t row_parts = std::min(ceil_div(tasks, groups), all_.row_count);
    const int64_t column_parts =
        std::min(ceil_div(tasks, groups * row_parts), ceil_div(all_.columns, kBlock));
    const int64_t parts = row_parts * column_parts;
    for_ranges(launch.queue, groups * parts, tasks, [&](int64_t first, int64_t end) {
      const auto planes = [&](int64_t from, int64_t to) {
        return Range{from * kPlanesTogether, std::min(to * kPlanesTogether, all_.planes)};
      };
      if (parts == 1 || end - first == groups * parts)
        return run(launch, planes(first / parts, end / parts), {0, all_.row_count},
                   {0, all_.columns});
      for (int64_t piece = first; piece < end; ++piece) {
        const auto [group, part] = divide(piece, parts);
        const auto [row, column] = divide(part, column_parts);
        run(launch, planes(group, group + 1), part_of(all_.row_count, row, row_parts),
            part_of(all_.columns, column, column_parts));
      }
    });
  }

 private:
  struct Range {
    int64_t first, end;
  };
  static Range part_of(int64_t count, int64_t index, int64_t parts) {
    return {part_start(count, index, parts), part_start(count, index + 1, parts)};
  }

  // Removes the axis of taps and the limit that belong to the columns.
  bool take_columns(const WindowKernel& kernel, std::vector<int>& taps,
                    std::vector<Limit>& limits) {
    const int column = kernel.parallel_rank - 1;
    const int last = taps.back();
    all_.columns = kernel.extents[column];
    all_.divisor_varies = kernel.divisor.stride(column) != 0;
    RowWindow& window = all_.window;
    window = {kernel.extents[last], kernel.in.stride(column), kernel.in.stride(last)};
    if (kernel.out.stride(column) != 1 || (kernel.divisor.stride(column) | 1) != 1 ||
        window.stride < 1 || window.stride > kMaxWindowStride) {
      return false;
    }
    const auto uses = [](int axis) {
      return [axis](const Limit& limit) { return limit.index.stride(axis) != 0; };
    };
    inside_ = {0, window.span(all_.columns)};
    const auto own = std::ranges::find_if(limits, uses(column));
    const bool is_padded = own != limits.end();
    if (is_padded) {
      const Linear& index = own->index;
      if (index.stride(column) != window.stride || index.stride(last) != window.dilation ||
          std::ssize(index.strides) - std::ranges::count(index.strides, 0) != 2) {
        return false;
      }
      inside_ = {-index.offset, own->extent - index.offset};
      limits.erase(own);
    }
    if (std::ranges::any_of(limits, uses(column))) return false;
    if (std::ranges::any_of(limits, uses(last))) {
      // Whole rows are combined. With channels last, several axes are padded so, and tiles do well.
      window.taps = window.dilation = 1;
      inside_ = {0, window.span(all_.columns)};
      return !is_padded && limits.size() == 1 && window.stride <= 2;
    }
    taps.pop_back();
    if (window.dilation < 1 || window.span(1) > kMaxWindowSpan) return false;
    const int64_t rows_under = kernel.points_of(taps);
    // Tiles take the windows of one row as well, unless they overlap or are padded.
    if (!is_padded && rows_under == 1 && window.taps <= window.stride) return false;
    if (window.stride <= 2) return is_padded || window.dilation < all_.columns * window.stride;
    // Windows are combined at every column of a line, of which a long stride keeps few. That costs
    // little only if the line is several rows' work and most of it is under some window.
    return window.dilation == 1 && window.stride <= 2 * window.taps && rows_under > 1 &&
           window.taps <= 8 * rows_under;
  }

  void take_planes(const WindowKernel& kernel, std::vector<int>& rows) {
    const auto plane = std::ranges::find_if(rows, [&](int axis) {
      return kernel.extents[axis] >= kPlanesTogether &&
             std::ranges::all_of(kernel.limits,
                                 [&](const Limit& each) { return each.index.stride(axis) == 0; });
    });
    if (plane == rows.end()) return;
    all_.planes = kernel.extents[*plane];
    all_.in_plane = kernel.in.stride(*plane);
    all_.out_plane = kernel.out.stride(*plane);
    all_.divisor_plane = kernel.divisor.stride(*plane);
    rows.erase(plane);
  }

  void run(const Launch& launch, Range planes, Range rows, Range columns) const {
    const RowWindow& window = all_.window;
    const bool has_lines = window.taps > 1 || window.stride > 1;
    const int64_t longest =
        has_lines ? std::max(kLineFloats / kPlanesTogether / window.stride, kBlock) : all_.columns;
    const int64_t step = round_up(even_piece(columns.end - columns.first, longest), kBlock);
    for (int64_t column = columns.first; column < columns.end; column += step) {
      Windows some = all_;
      some.taps = table_.taps.data();
      some.columns = std::min(step, columns.end - column);
      const int64_t start = column * window.stride;
      const int64_t span = window.span(some.columns);
      some.padding = std::max<int64_t>(inside_.first - start, 0);
      some.width = std::min(inside_.end - start, span) - some.padding;
      // Neighbouring lines share the padding between them.
      const int64_t gap =
          std::max(some.padding, span - some.padding - round_up(some.width, kBlock));
      const int64_t pitch = round_up(some.width, kBlock) + round_up(gap, kBlock);
      const int64_t fitting = std::max(kLineFloats / pitch, kPlanesTogether);
      const int64_t most_rows = even_piece(rows.end - rows.first, fitting / kPlanesTogether);
      const int64_t most_planes = std::min(fitting / most_rows / kPlanesTogether * kPlanesTogether,
                                           planes.end - planes.first);
      if (has_lines) {
        some.lines = neutral_lines(most_rows * most_planes * pitch);
        some.line_stride = pitch;
      }
      for (int64_t plane = planes.first; plane < planes.end; plane += most_planes) {
        some.planes = std::min(most_planes, planes.end - plane);
        some.in = places_.in.in(launch, plane * some.in_plane + start + some.padding);
        some.out = places_.out.in(launch, plane * some.out_plane + column);
        some.divisor = places_.divisor_in(
            launch, plane * some.divisor_plane + (some.divisor_varies ? column : 0));
        for (int64_t row = rows.first; row < rows.end; row += most_rows) {
          some.rows = &table_.rows[row];
          some.row_count = std::min(most_rows, rows.end - row);
          microkernels_.reduce_windows(some);
        }
      }
    }
  }

  // With room on both sides for padding, and for the vectors that run past the last window.
  float* neutral_lines(int64_t floats) const {
    constexpr int64_t kMargin = kMaxWindowSpan + 2 * kBlock;
    thread_local Scratch room;
    const int64_t count = floats + 2 * kMargin;
    std::byte* lines = room.reserve(count * int64_t{sizeof(float)});
    const float neutral = all_.op == ir::ScalarOp::Add ? 0 : -kInfinity;
    microkernels_.copy(sizeof(float))(reinterpret_cast<const std::byte*>(&neutral), {0, 0}, lines,
                                      {count, 1}, 1, count);
    return reinterpret_cast<float*>(lines) + kMargin;
  }

  const Microkernels& microkernels_;
  WindowKernel::Places places_;
  Windows all_;
  // The columns of an input row that are not padding, counted from the first window's start.
  Range inside_{};
  WindowTable table_;
};

}  // namespace

std::optional<BoundStep> bind_sliding_rows(const WindowKernel& kernel, const Binding& binding) {
  SlidingRows bound(kernel, binding.microkernels);
  if (!bound.lay_out(kernel)) return std::nullopt;
  binding.choices.count("sliding_rows");
  return bound;
}

}  // namespace strobe::cpu

#include <algorithm>

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/gemv.h"
#include "cpu/steps.h"

namespace strobe::cpu {
namespace {

bool shares_right_side(const plan::MatMulCall& call) {
  return std::ranges::all_of(call.b.start.address.strides, [](ir::Size s) { return s.is(0); });
}

RightSides right_sides(const plan::MatMulCall& call, const Binding& size) {
  const ir::Affine& address = call.b.start.address;
  std::vector<int64_t> starts =
      offsets_of(shares_right_side(call) ? ir::Shape{} : call.batch, address, 0, size.values);
  for (int64_t& start : starts) start += size(address.offset);
  return {.buffer = call.b.start.buffer,
          .starts = std::move(starts),
          .taps = {0},
          .depth = size(call.depth),
          .columns = size(call.columns),
          .strides = {size(call.b.row_stride), size(call.b.column_stride)},
          .is_narrow = suits_narrow(1, size(call.depth), size(call.columns), size.routines)};
}

// Each matrix has one row, and a right side that is not packed. A unit is some of its columns.
BoundStep bind_row_products(const plan::MatMulCall& call, const RightSides& right,
                            const Binding& size) {
  constexpr int64_t kLeastColumns = 64;
  const auto starts = [&](const plan::Matrix& each) {
    return offsets_of(call.batch, each.start.address, 0, size.values);
  };
  const int64_t matrices = std::ssize(starts(call.out));
  const int64_t tasks = task_count(matrices * (right.depth * right.columns / 4 + 50));
  const int64_t width = round_up(
      ceil_div(right.columns, ceil_div(std::min(tasks, core_count()), matrices)), kLeastColumns);
  const int64_t parts = ceil_div(right.columns, width);
  return
      [=, &routines = size.routines, a = Place(call.a.start, size), a_starts = starts(call.a),
       b = Place(call.b.start, size), b_starts = starts(call.b), out = Place(call.out.start, size),
       out_starts = starts(call.out), finish = BoundFinish(call.finish, size), depth = right.depth,
       columns = right.columns, strides = right.strides](const Launch& launch) {
        for_ranges(launch.queue, matrices * parts, tasks, [&](int64_t first, int64_t end) {
          for (int64_t unit = first; unit < end; ++unit) {
            const auto [matrix, part] = divide(unit, parts);
            const int64_t start = part * width;
            const int64_t stop = std::min(start + width, columns);
            multiply_row(routines, a.in(launch, a_starts[matrix]),
                         b.in(launch, b_starts[matrix] + start * strides.column), strides, depth,
                         stop - start, out.in(launch, out_starts[matrix] + start));
            // A tile with no taps applies the epilogue to what is there.
            for (int64_t column = start; column < stop; column += routines.panel_width) {
              const int64_t at = out_starts[matrix] + column;
              routines.multiply({.rows = 1,
                                 .columns = std::min(routines.panel_width, stop - column),
                                 .out = out.in(launch, at),
                                 .resumes = true,
                                 .finishes = true,
                                 .epilogue = finish.at(launch, column, at)});
            }
          }
        });
      };
}

}  // namespace

std::vector<RightSides> constant_right_sides(const plan::MatMulCall& call, const Binding& size) {
  const ir::Shape sizes{call.depth, call.columns, call.b.row_stride, call.b.column_stride};
  const bool constant =
      size.plan.buffers[call.b.start.buffer].weight && call.b.start.address.is_static() &&
      std::ranges::all_of(sizes, &ir::Size::is_static) &&
      (shares_right_side(call) || std::ranges::all_of(call.batch, &ir::Size::is_static));
  if (!constant) return {};
  return {right_sides(call, size)};
}

BoundStep bind_step(const plan::MatMulCall& call, const Binding& size) {
  RightSides right = right_sides(call, size);
  if (size(call.rows) == 1 && size.packed(right) == nullptr)
    return bind_row_products(call, right, size);
  const auto left = [a = Place(call.a.start, size), stride = size(call.a.row_stride),
                     starts = offsets_of(call.batch, call.a.start.address, 0, size.values)](
                        const Launch& launch, int64_t matrix, int64_t first, int64_t count,
                        const float** table) {
    const float* rows = a.in(launch) + starts[matrix];
    for (int64_t i = 0; i < count; ++i) table[i] = rows + (first + i) * stride;
  };
  return bind_product({.rows = size(call.rows),
                       .taps = 1,
                       .depth = size(call.depth),
                       .left = left,
                       .right = std::move(right),
                       .out = {call.out.start, size},
                       .out_starts = offsets_of(call.batch, call.out.start.address, 0, size.values),
                       .out_stride = size(call.out.row_stride)},
                      call.finish, size);
}

}  // namespace strobe::cpu

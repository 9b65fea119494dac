#include <algorithm>

#include "cpu/candidates.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/gemv.h"

namespace strobe::cpu {
namespace {

bool shares_right_side(const plan::MatMulCall& call) {
  return std::ranges::all_of(call.b.start.address.strides, [](ir::Size s) { return s.is(0); });
}

template <GemmMicrokernel Microkernels::* kMicrokernel>
RightSides right_sides(const plan::MatMulCall& call, const Binding& binding) {
  const ir::Affine& address = call.b.start.address;
  std::vector<int64_t> starts =
      offsets_of(shares_right_side(call) ? ir::Shape{} : call.batch, address, 0, binding.values);
  for (int64_t& start : starts) start += binding(address.offset);
  return {.buffer = call.b.start.buffer,
          .starts = std::move(starts),
          .taps = {0},
          .depth = binding(call.depth),
          .columns = binding(call.columns),
          .strides = {binding(call.b.row_stride), binding(call.b.column_stride)},
          .packing = (binding.microkernels.*kMicrokernel).packing};
}

// Each matrix has one row, and a right side that is not packed. A unit is some of its columns.
std::optional<BoundStep> bind_gemv(const plan::MatMulCall& call, const Binding& binding) {
  const RightSides right = right_sides<&Microkernels::dense>(call, binding);
  constexpr int64_t kMinColumns = 64;  // Whole panels, and cache lines that no two threads share.
  const auto starts = [&](const plan::Matrix& each) {
    return offsets_of(call.batch, each.start.address, 0, binding.values);
  };
  const int64_t matrices = std::ssize(starts(call.out));
  const int64_t tasks = task_count(matrices * (right.depth * right.columns / 4 + 50));
  const int64_t width = round_up(
      ceil_div(right.columns, ceil_div(std::min(tasks, core_count()), matrices)), kMinColumns);
  const int64_t parts = ceil_div(right.columns, width);
  return [=, &microkernels = binding.microkernels, a = Place(call.a.start, binding),
          a_starts = starts(call.a), b = Place(call.b.start, binding), b_starts = starts(call.b),
          out = Place(call.out.start, binding), out_starts = starts(call.out),
          epilogue = BoundEpilogue(call.epilogue, call.out.start, binding), depth = right.depth,
          columns = right.columns, strides = right.strides](const Launch& launch) {
    for_ranges(launch.queue, matrices * parts, tasks, [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) {
        const auto [matrix, part] = divide(unit, parts);
        const int64_t start = part * width;
        const int64_t stop = std::min(start + width, columns);
        multiply_row(microkernels, a.in(launch, a_starts[matrix]),
                     b.in(launch, b_starts[matrix] + start * strides.column), strides, depth,
                     stop - start, out.in(launch, out_starts[matrix] + start));
        epilogue.apply(launch, start, out_starts[matrix] + start, stop - start);
      }
    });
  };
}

template <GemmMicrokernel Microkernels::* kMicrokernel>
std::optional<BoundStep> bind_tiles(const plan::MatMulCall& call, const Binding& binding) {
  const auto left = [a = Place(call.a.start, binding), stride = binding(call.a.row_stride),
                     starts = offsets_of(call.batch, call.a.start.address, 0, binding.values)](
                        const Launch& launch, int64_t matrix, int64_t first, int64_t count,
                        const float** table) {
    const float* rows = a.in(launch) + starts[matrix];
    for (int64_t i = 0; i < count; ++i) table[i] = rows + (first + i) * stride;
  };
  return bind_gemm({.microkernel = binding.microkernels.*kMicrokernel,
                    .rows = binding(call.rows),
                    .taps = 1,
                    .depth = binding(call.depth),
                    .left = left,
                    .right = right_sides<kMicrokernel>(call, binding),
                    .out = call.out.start,
                    .out_starts = offsets_of(call.batch, call.out.start.address, 0, binding.values),
                    .out_stride = binding(call.out.row_stride)},
                   call.epilogue, binding);
}

// Packing the right side would take longer than all that this does.
std::optional<double> estimate_gemv(const plan::MatMulCall& call, const Binding& binding) {
  if (has_constant_right_side(call, binding.plan) || binding(call.rows) != 1) return std::nullopt;
  return 0;
}

}  // namespace

bool has_constant_right_side(const plan::MatMulCall& call, const plan::Plan& plan) {
  const ir::Shape sizes{call.depth, call.columns, call.b.row_stride, call.b.column_stride};
  return plan.buffers[call.b.start.buffer].weight && call.b.start.address.is_static() &&
         std::ranges::all_of(sizes, &ir::Size::is_static) &&
         (shares_right_side(call) || std::ranges::all_of(call.batch, &ir::Size::is_static));
}

extern constexpr Candidate<plan::MatMulCall> kGemv{{"gemv", estimate_gemv, bind_gemv}};

extern constexpr Candidate<plan::MatMulCall> kDenseMatMul{
    {"dense_matmul", runtime::kAlways<kDenseCost>, bind_tiles<&Microkernels::dense>},
    kOnly<right_sides<&Microkernels::dense>>};

extern constexpr Candidate<plan::MatMulCall> kNarrowMatMul{
    {"narrow_matmul",
     [](const plan::MatMulCall& call, const Binding& binding) {
       return narrow_cost(1, binding(call.depth), binding(call.columns), binding.microkernels);
     },
     bind_tiles<&Microkernels::narrow>},
    kOnly<right_sides<&Microkernels::narrow>>};

}  // namespace strobe::cpu

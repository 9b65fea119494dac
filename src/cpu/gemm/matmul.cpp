#include <algorithm>

#include "cpu/candidates.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/gemv.h"

namespace strobe::cpu {
namespace {

bool shares_right_side(const plan::MatMulCall& call) {
  return std::ranges::all_of(call.b.start.address.strides, [](ir::Size s) { return s.is(0); });
}

template <PickMicrokernel kPick>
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
          .packing = kPick(binding.microkernels).packing,
          .type = binding.type_of(call.b.start)};
}

// Each matrix has one row, and a right side that is not packed. A unit is some of its columns.
std::optional<BoundStep> bind_gemv(const plan::MatMulCall& call, const Binding& binding) {
  const RightSides right = right_sides<pick_dense>(call, binding);
  constexpr int64_t kMinColumns = 64;  // Whole panels, and cache lines that no two threads share.
  const auto starts = [&](const plan::Matrix& each) {
    return offsets_of(call.batch, each.start.address, 0, binding.values);
  };
  const int64_t matrices = std::ssize(starts(call.out));
  const int64_t tasks = task_count(matrices * (right.depth * right.columns / 4 + 50));
  const int64_t width = round_up(
      ceil_div(right.columns, ceil_div(std::min(tasks, core_count()), matrices)), kMinColumns);
  const int64_t parts = ceil_div(right.columns, width);
  return
      [=, &microkernels = binding.microkernels, a = Place(call.a.start, binding),
       a_starts = starts(call.a), b = Place(call.b.start, binding), b_starts = starts(call.b),
       out_starts = starts(call.out),
       epilogue = BoundEpilogue(call, call.a.start, call.out.start, binding), depth = right.depth,
       columns = right.columns, strides = right.strides](const Launch& launch) {
        for_ranges(launch.queue, matrices * parts, tasks, [&](int64_t first, int64_t end) {
          for (int64_t unit = first; unit < end; ++unit) {
            const auto [matrix, part] = divide(unit, parts);
            const int64_t start = part * width;
            const int64_t stop = std::min(start + width, columns);
            float* sums = room_for_sums(width);
            multiply_row(microkernels, a.in(launch, a_starts[matrix]),
                         b.in(launch, b_starts[matrix] + start * strides.column), strides, depth,
                         stop - start, sums);
            epilogue.store(launch, {start, out_starts[matrix] + start, 0, 1, stop - start}, sums,
                           width);
          }
        });
      };
}

template <PickMicrokernel kPick>
std::optional<BoundStep> bind_tiles(const plan::MatMulCall& call, const Binding& binding) {
  const auto left = [a = Place(call.a.start, binding), stride = binding(call.a.row_stride),
                     starts = offsets_of(call.batch, call.a.start.address, 0, binding.values)](
                        const Launch& launch, int64_t matrix, int64_t first, int64_t count,
                        const void** table) {
    const std::byte* rows = a.in<std::byte>(launch, starts[matrix] + first * stride);
    for (int64_t i = 0; i < count; ++i) table[i] = rows + i * stride * a.element_bytes;
  };
  return bind_gemm({.microkernel = kPick(binding.microkernels),
                    .rows = binding(call.rows),
                    .taps = 1,
                    .depth = binding(call.depth),
                    .left = left,
                    .left_buffer = call.a.start.buffer,
                    .right = right_sides<kPick>(call, binding),
                    .out = call.out.start,
                    .out_starts = offsets_of(call.batch, call.out.start.address, 0, binding.values),
                    .out_stride = binding(call.out.row_stride)},
                   call, binding);
}

// Packing the right side would take longer than all that this does.
std::optional<double> estimate_gemv(const plan::MatMulCall& call, const Binding& binding) {
  if (has_constant_right_side(call, binding.plan) || binding(call.rows) != 1 ||
      binding.type_of(call.b.start) != DType::F32)
    return std::nullopt;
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
    {"dense_matmul", runtime::kAlways<kDenseCost>, bind_tiles<pick_dense>},
    kOnly<right_sides<pick_dense>>};

extern constexpr Candidate<plan::MatMulCall> kByteMatMul{
    {"byte_matmul", runtime::kAlways<kDenseCost>, bind_tiles<pick_bytes>},
    kOnly<right_sides<pick_bytes>>};

extern constexpr Candidate<plan::MatMulCall> kBFloat16MatMul{
    {"bfloat16_matmul", runtime::kAlways<kDenseCost>, bind_tiles<pick_bfloat16>},
    kOnly<right_sides<pick_bfloat16>>};

extern constexpr Candidate<plan::MatMulCall> kNarrowMatMul{
    {"narrow_matmul",
     [](const plan::MatMulCall& call, const Binding& binding) {
       return narrow_cost(1, binding(call.depth), binding(call.columns), binding.microkernels);
     },
     bind_tiles<pick_narrow>},
    kOnly<right_sides<pick_narrow>>};

}  // namespace strobe::cpu

#include "cpu/conv/conv.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/conv/pixel_source.h"
#include "cpu/gemm/gemm.h"

namespace strobe::cpu {
namespace {

// With fewer words than this a tap is too short a loop, so a row of taps is read as one run.
constexpr int64_t kFewWords = 32;

bool has_floats(const plan::ConvCall& call, const Binding& binding) {
  return binding.type_of(call.input) == DType::F32;
}

// The outputs of a group, if several groups can share a vector, and otherwise 0.
int64_t group_columns(const plan::ConvCall& call, const Binding& binding) {
  const int64_t outputs = binding(call.filter_shape[0]) / call.groups;
  const bool fits =
      binding.microkernels.lanes / 2 % outputs == 0 && binding(call.filter_shape[1]) <= outputs;
  return call.groups > 1 && fits && has_floats(call, binding) ? outputs : 0;
}

// How many pixels of a line are read as one tap.
int64_t run_pixels_of(const plan::ConvCall& call, const Binding& binding) {
  const int64_t bytes = binding(call.filter_shape[1]) * byte_size(binding.type_of(call.input));
  return joins_pixels(bytes, call.groups, call.windows.back()) ? binding(call.filter_shape.back())
                                                               : 1;
}

std::optional<double> estimate_narrow(const plan::ConvCall& call, const Binding& binding) {
  if (!has_floats(call, binding) || group_columns(call, binding) != 0) return std::nullopt;
  const RightSides sides = filters_as_right_sides(call, call.groups, binding);
  const int64_t run = run_pixels_of(call, binding);
  return narrow_cost(std::ssize(sides.taps) / run, sides.depth * run, sides.columns,
                     binding.microkernels);
}

template <PickMicrokernel kPick>
RightSides packed_filters(const plan::ConvCall& call, const Binding& binding) {
  RightSides sides =
      filters_as_right_sides(call, group_columns(call, binding) != 0 ? 1 : call.groups, binding);
  sides.packing = kPick(binding.microkernels).packing;
  if (sides.packing == Packing::Words) sides.run = run_pixels_of(call, binding);
  return sides;
}

template <PickMicrokernel kPick>
Gemm as_gemm(const plan::ConvCall& call, const Binding& binding) {
  const std::vector<int64_t> output = resolve(call.output_shape, binding.values);
  const int64_t run = run_pixels_of(call, binding);
  PixelSource pixels(call, run, binding);
  Gemm gemm{.microkernel = kPick(binding.microkernels),
            .rows = std::accumulate(output.begin() + 2, output.end(), output[0], std::multiplies()),
            .taps = pixels.taps(),
            .depth = binding(call.filter_shape[1]) * run,
            .group_columns = group_columns(call, binding),
            .left = std::move(pixels),
            .left_buffer = call.input.buffer,
            .left_reach = reach_bytes(call, binding),
            .right = packed_filters<kPick>(call, binding),
            .out = call.out,
            .out_stride = output[1],
            .exact = call.exact};
  gemm.channel_step = gemm.right.columns;
  for (int64_t channel = 0; channel < output[1]; channel += gemm.channel_step) {
    gemm.out_starts.push_back(channel);
  }
  return gemm;
}

template <PickMicrokernel kPick>
constexpr Candidate<plan::ConvCall> direct(std::string_view name, auto estimate) {
  return {{name, estimate,
           [](const plan::ConvCall& call, const Binding& binding) {
             return std::optional(bind_gemm(as_gemm<kPick>(call, binding), call, binding));
           }},
          kOnly<packed_filters<kPick>>,
          [](const plan::ConvCall& call, const Binding& binding) {
            return bind_gemm_lines(as_gemm<kPick>(call, binding), binding(call.output_shape.back()),
                                   call, binding);
          }};
}

template <int64_t kElementBytes>
std::optional<double> estimate_dense(const plan::ConvCall& call, const Binding& binding) {
  const DType type = binding.type_of(call.input);
  if (byte_size(type) != kElementBytes || group_columns(call, binding) != 0) return std::nullopt;
  return dense_cost(type);
}

}  // namespace

bool has_constant_right_side(const plan::ConvCall& call, const plan::Plan& plan) {
  return plan.buffers[call.filters.buffer].weight && call.filters.address.is_static() &&
         std::ranges::all_of(call.filter_shape, &ir::Size::is_static);
}

int64_t reach_bytes(const plan::ConvCall& call, const Binding& binding) {
  int64_t bytes = binding(call.input_shape[1]) * byte_size(binding.type_of(call.input));
  for (const ir::Size extent : std::span(call.input_shape).subspan(3)) bytes *= binding(extent);
  const ir::Window& down = call.windows[0];
  const int64_t taps = binding(call.filter_shape[2]);
  return taps == 1 && down.stride == 1
             ? 0
             : bytes * ((taps - 1) * down.dilation - binding(down.pad_before) + down.stride);
}

bool joins_pixels(int64_t pixel_bytes, int64_t groups, const ir::Window& along) {
  return groups == 1 && pixel_bytes < kFewWords * kWordBytes && along.dilation == 1;
}

RightSides filters_as_right_sides(const plan::ConvCall& call, int64_t matrices,
                                  const Binding& binding) {
  const ir::Affine& address = call.filters.address;
  RightSides sides{
      .buffer = call.filters.buffer,
      .taps = offsets_of(std::span(call.filter_shape).subspan(2), address, 2, binding.values),
      .depth = binding(call.filter_shape[1]),
      .columns = binding(call.filter_shape[0]) / matrices,
      .strides = {binding(address.stride(1)), binding(address.stride(0))},
      .type = binding.type_of(call.filters)};
  for (int64_t group = 0; group < matrices; ++group) {
    sides.starts.push_back(binding(address.offset) + group * sides.columns * sides.strides.column);
  }
  return sides;
}

extern constexpr auto kDenseConv = direct<pick_dense>("dense_conv", estimate_dense<4>);
extern constexpr auto kBFloat16Conv = direct<pick_bfloat16>("bfloat16_conv", estimate_dense<2>);
extern constexpr auto kByteConv = direct<pick_bytes>("byte_conv", estimate_dense<1>);

extern constexpr auto kGroupedConv =
    direct<pick_grouped>("grouped_conv", [](const plan::ConvCall& call, const Binding& binding) {
      return group_columns(call, binding) != 0 ? std::optional(kDenseCost) : std::nullopt;
    });

extern constexpr Candidate<plan::ConvCall> kNarrowConv =
    direct<pick_narrow>("narrow_conv", estimate_narrow);

}  // namespace strobe::cpu

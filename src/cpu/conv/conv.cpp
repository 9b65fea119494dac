#include "cpu/conv/conv.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/rounding.h"
#include "cpu/gemm/gemm.h"

namespace strobe::cpu {
namespace {

// With fewer channels than this a tap is too short a loop, so a row of taps is read as one run.
constexpr int64_t kFewChannels = 32;

// The outputs of a group, if several groups can share a vector, and otherwise 0.
int64_t group_columns(const plan::ConvCall& call, const Binding& binding) {
  const int64_t outputs = binding(call.filter_shape[0]) / call.groups;
  const bool fits =
      binding.microkernels.lanes / 2 % outputs == 0 && binding(call.filter_shape[1]) <= outputs;
  return call.groups > 1 && fits ? outputs : 0;
}

// How many pixels of a line are read as one tap.
int64_t run_pixels_of(const plan::ConvCall& call, const Binding& binding) {
  const bool joins = call.groups == 1 && binding(call.filter_shape[1]) < kFewChannels &&
                     call.windows.back().dilation == 1;
  return joins ? binding(call.filter_shape.back()) : 1;
}

std::optional<double> estimate_narrow(const plan::ConvCall& call, const Binding& binding) {
  if (group_columns(call, binding) != 0) return std::nullopt;
  const RightSides sides = filters_as_right_sides(call, binding);
  const int64_t run = run_pixels_of(call, binding);
  return narrow_cost(std::ssize(sides.taps) / run, sides.depth * run, sides.columns,
                     binding.microkernels);
}

template <GemmMicrokernel Microkernels::* kMicrokernel>
RightSides packed_filters(const plan::ConvCall& call, const Binding& binding) {
  RightSides sides = filters_as_right_sides(call, binding);
  sides.packing = (binding.microkernels.*kMicrokernel).packing;
  return sides;
}

// Finds, for each output pixel and tap, the input pixel that it reads.
class PixelSource {
 public:
  PixelSource(const plan::ConvCall& call, const Binding& binding)
      : input_(call.input, binding),
        channels_(binding(call.input_shape[1])),
        image_floats_(channels_),
        run_pixels_(run_pixels_of(call, binding)) {
    for (size_t i = call.windows.size(); i-- > 0;) {
      const ir::Window& window = call.windows[i];
      axes_.push_back({binding(call.input_shape[2 + i]), binding(call.output_shape[2 + i]),
                       binding(call.filter_shape[2 + i]), window.stride, window.dilation,
                       binding(window.pad_before), image_floats_});
      image_floats_ *= axes_.back().inputs;
    }
    group_channels_ = channels_ / call.groups;
    zeros_.resize(channels_ * run_pixels_);
    is_pointwise_ = std::ranges::all_of(axes_, [](const Axis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.inputs == axis.outputs;
    });
    list_taps();
  }

  int64_t taps() const { return std::ssize(taps_); }
  int64_t run_pixels() const { return run_pixels_; }

  void operator()(const Launch& launch, int64_t group, int64_t first, int64_t count,
                  const float** table) const {
    thread_local std::vector<int64_t> corner;
    thread_local Scratch scratch;
    corner.resize(axes_.size());
    auto* edges = reinterpret_cast<float*>(scratch.reserve(
        run_pixels_ > 1 ? count * taps() * std::ssize(zeros_) * int64_t{sizeof(float)} : 0));
    const float* input = input_.in(launch) + group * group_channels_;
    const Axis& x = axes_[0];
    if (is_pointwise_) {
      for (int64_t row = 0; row < count; ++row) table[row] = input + (first + row) * channels_;
      return;
    }

    // One line of output at a time: along it only the innermost coordinate changes.
    for (int64_t row = 0; row < count;) {
      const auto [number, start] = divide(first + row, x.outputs);
      const int64_t pixels = std::min(count - row, x.outputs - start);
      const int64_t line = locate_line(number, corner);
      const float** pointers = table + row;
      for (const Tap& tap : taps_) {
        if (is_line_inside(corner, tap)) {
          point_along_line(input + line + tap.line_offset, tap, start,
                           {pointers, pointers + pixels}, edges);
        } else {
          std::fill_n(pointers, pixels, zeros_.data());
        }
        pointers += count;
      }
      row += pixels;
    }
  }

 private:
  struct Axis {
    int64_t inputs, outputs, taps, stride, dilation, pad;
    int64_t input_floats;  // From one input pixel to the next.
  };

  struct Tap {
    std::vector<int64_t> steps;  // From the window's corner, on each axis.
    int64_t line_offset = 0;     // The same in floats, but for the innermost axis.
    int64_t first = 0, end = 0;  // The outputs of a line whose whole run is inside the input.
  };

  void list_taps() {
    taps_ = {{std::vector<int64_t>(axes_.size())}};
    for (size_t axis = axes_.size(); axis-- > (run_pixels_ > 1 ? 1U : 0U);) {
      std::vector<Tap> finer;
      for (const Tap& outer : taps_) {
        for (int64_t i = 0; i < axes_[axis].taps; ++i) {
          Tap& tap = finer.emplace_back(outer);
          tap.steps[axis] = i * axes_[axis].dilation;
          if (axis > 0) tap.line_offset += tap.steps[axis] * axes_[axis].input_floats;
        }
      }
      taps_ = std::move(finer);
    }
    const Axis& x = axes_[0];
    for (Tap& tap : taps_) {
      tap.first = ceil_div(x.pad - tap.steps[0], x.stride);
      tap.end = floor_div(x.inputs - run_pixels_ + x.pad - tap.steps[0], x.stride) + 1;
    }
  }

  // Gives the outer coordinates of the line's window corner, and returns their offset.
  int64_t locate_line(int64_t line, std::vector<int64_t>& corner) const {
    int64_t offset = 0;
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      const auto [outer, at] = divide(line, axes_[axis].outputs);
      corner[axis] = at * axes_[axis].stride - axes_[axis].pad;
      offset += corner[axis] * axes_[axis].input_floats;
      line = outer;
    }
    return offset + line * image_floats_;
  }

  bool is_line_inside(const std::vector<int64_t>& corner, const Tap& tap) const {
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      const int64_t at = corner[axis] + tap.steps[axis];
      if (at < 0 || at >= axes_[axis].inputs) return false;
    }
    return true;
  }

  // Fills one tap's pointers for the outputs from `start` on.
  void point_along_line(const float* line, const Tap& tap, int64_t start,
                        std::span<const float*> pointers, float*& edges) const {
    const Axis& x = axes_[0];
    const int64_t leftmost = start * x.stride - x.pad + tap.steps[0];
    const int64_t first = std::clamp<int64_t>(tap.first - start, 0, std::ssize(pointers));
    const int64_t end = std::clamp<int64_t>(tap.end - start, first, std::ssize(pointers));
    for (int64_t i = 0; i < first; ++i) pointers[i] = at_edge(line, leftmost + i * x.stride, edges);
    const int64_t step = x.stride * channels_;
    for (int64_t i = first, at = leftmost * channels_ + first * step; i < end; ++i, at += step) {
      pointers[i] = line + at;
    }
    for (int64_t i = end; i < std::ssize(pointers); ++i) {
      pointers[i] = at_edge(line, leftmost + i * x.stride, edges);
    }
  }

  // A run that leaves its line: zeros, or a zero-padded copy taken from `edges`.
  const float* at_edge(const float* line, int64_t at, float*& edges) const {
    const int64_t first = std::max<int64_t>(at, 0);
    const int64_t end = std::min(at + run_pixels_, axes_[0].inputs);
    if (first >= end) return zeros_.data();
    std::ranges::copy(zeros_, edges);
    std::copy(line + first * channels_, line + end * channels_, edges + (first - at) * channels_);
    return std::exchange(edges, edges + zeros_.size());
  }

  Place input_;
  int64_t channels_;
  int64_t image_floats_;
  int64_t run_pixels_;
  int64_t group_channels_ = 0;
  bool is_pointwise_ = false;
  std::vector<Axis> axes_;  // Innermost first.
  std::vector<Tap> taps_;
  std::vector<float> zeros_;
};

template <GemmMicrokernel Microkernels::* kMicrokernel>
std::optional<BoundStep> bind_direct(const plan::ConvCall& call, const Binding& binding) {
  const std::vector<int64_t> output = resolve(call.output_shape, binding.values);
  PixelSource pixels(call, binding);
  Gemm gemm{.microkernel = binding.microkernels.*kMicrokernel,
            .rows = std::accumulate(output.begin() + 2, output.end(), output[0], std::multiplies()),
            .taps = pixels.taps(),
            .depth = binding(call.filter_shape[1]) * pixels.run_pixels(),
            .group_columns = group_columns(call, binding),
            .left = std::move(pixels),
            .right = packed_filters<kMicrokernel>(call, binding),
            .out = call.out,
            .out_stride = output[1]};
  gemm.channel_step = gemm.right.columns;
  for (int64_t channel = 0; channel < output[1]; channel += gemm.channel_step) {
    gemm.out_starts.push_back(channel);
  }
  return bind_gemm(std::move(gemm), call.epilogue, binding);
}

template <GemmMicrokernel Microkernels::* kMicrokernel>
constexpr Candidate<plan::ConvCall> direct(std::string_view name, auto estimate) {
  return {{name, estimate, bind_direct<kMicrokernel>}, kOnly<packed_filters<kMicrokernel>>};
}

}  // namespace

bool has_constant_right_side(const plan::ConvCall& call, const plan::Plan& plan) {
  return plan.buffers[call.filters.buffer].weight && call.filters.address.is_static() &&
         std::ranges::all_of(call.filter_shape, &ir::Size::is_static);
}

RightSides filters_as_right_sides(const plan::ConvCall& call, const Binding& binding) {
  const ir::Affine& address = call.filters.address;
  const int64_t matrices = group_columns(call, binding) != 0 ? 1 : call.groups;
  RightSides sides{
      .buffer = call.filters.buffer,
      .taps = offsets_of(std::span(call.filter_shape).subspan(2), address, 2, binding.values),
      .depth = binding(call.filter_shape[1]),
      .columns = binding(call.filter_shape[0]) / matrices,
      .strides = {binding(address.stride(1)), binding(address.stride(0))}};
  for (int64_t group = 0; group < matrices; ++group) {
    sides.starts.push_back(binding(address.offset) + group * sides.columns * sides.strides.column);
  }
  return sides;
}

extern constexpr auto kDenseConv = direct<&Microkernels::dense>(
    "dense_conv", [](const plan::ConvCall& call, const Binding& binding) {
      return group_columns(call, binding) == 0 ? std::optional(kDenseCost) : std::nullopt;
    });

extern constexpr auto kGroupedConv = direct<&Microkernels::grouped>(
    "grouped_conv", [](const plan::ConvCall& call, const Binding& binding) {
      return group_columns(call, binding) != 0 ? std::optional(kDenseCost) : std::nullopt;
    });

extern constexpr Candidate<plan::ConvCall> kNarrowConv =
    direct<&Microkernels::narrow>("narrow_conv", estimate_narrow);

}  // namespace strobe::cpu

#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/rounding.h"
#include "cpu/gemm/zero_points.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {

// Finds, for each output pixel and tap, the input pixel that it reads.
class PixelSource {
 public:
  // So many pixels of a line are read as one tap.
  PixelSource(const plan::ConvCall& call, int64_t run_pixels, const Binding& binding)
      : input_(call.input, binding),
        zeros_(call, input_.type, binding),
        pixel_bytes_(binding(call.input_shape[1]) * input_.element_bytes),
        image_bytes_(pixel_bytes_),
        run_pixels_(run_pixels),
        group_bytes_(pixel_bytes_ / call.groups) {
    for (size_t i = call.windows.size(); i-- > 0;) {
      const ir::Window& window = call.windows[i];
      axes_.push_back({binding(call.input_shape[2 + i]), binding(call.output_shape[2 + i]),
                       binding(call.filter_shape[2 + i]), window.stride, window.dilation,
                       binding(window.pad_before), image_bytes_});
      image_bytes_ *= axes_.back().inputs;
    }
    is_pointwise_ = std::ranges::all_of(axes_, [](const Axis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.inputs == axis.outputs;
    });
    list_taps();
  }

  int64_t taps() const { return std::ssize(taps_); }

  void operator()(const Launch& launch, int64_t group, int64_t first, int64_t count,
                  const void** table) const {
    thread_local std::vector<int64_t> corner;
    thread_local Scratch scratch;
    const std::byte* input = input_.in<std::byte>(launch) + group * group_bytes_;
    const Axis& x = axes_[0];
    if (is_pointwise_) {
      for (int64_t row = 0; row < count; ++row) table[row] = input + (first + row) * pixel_bytes_;
      return;
    }
    corner.resize(axes_.size());
    const int64_t runs = 1 + (run_pixels_ > 1 ? count * taps() : 0);
    std::byte* zeros = scratch.reserve(runs * run_bytes() + kWordBytes);
    std::memset(zeros, zeros_.padding(launch), run_bytes());
    Padding padding{zeros, zeros + run_bytes()};

    // One line of output at a time: along it only the innermost coordinate changes.
    for (int64_t row = 0; row < count;) {
      const auto [number, start] = divide(first + row, x.outputs);
      const int64_t pixels = std::min(count - row, x.outputs - start);
      const int64_t line = locate_line(number, corner);
      const void** pointers = table + row;
      for (const Tap& tap : taps_) {
        if (is_line_inside(corner, tap)) {
          point_along_line(input + line + tap.line_offset, tap, start,
                           {pointers, pointers + pixels}, padding);
        } else {
          std::fill_n(pointers, pixels, zeros);
        }
        pointers += count;
      }
      row += pixels;
    }
  }

 private:
  struct Axis {
    int64_t inputs, outputs, taps, stride, dilation, pad;
    int64_t input_bytes;  // From one input pixel to the next.
  };

  struct Tap {
    std::vector<int64_t> steps;  // From the window's corner, on each axis.
    int64_t line_offset = 0;     // The same in bytes, but for the innermost axis.
    int64_t first = 0, end = 0;  // The outputs of a line whose whole run is inside the input.
  };

  struct Padding {
    const std::byte* zeros;  // One run of them.
    std::byte* edges;        // Room for copies of runs that are partly outside.
  };

  int64_t run_bytes() const { return run_pixels_ * pixel_bytes_; }

  void list_taps() {
    taps_ = {{std::vector<int64_t>(axes_.size())}};
    for (size_t axis = axes_.size(); axis-- > (run_pixels_ > 1 ? 1U : 0U);) {
      std::vector<Tap> finer;
      for (const Tap& outer : taps_) {
        for (int64_t i = 0; i < axes_[axis].taps; ++i) {
          Tap& tap = finer.emplace_back(outer);
          tap.steps[axis] = i * axes_[axis].dilation;
          if (axis > 0) tap.line_offset += tap.steps[axis] * axes_[axis].input_bytes;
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
      offset += corner[axis] * axes_[axis].input_bytes;
      line = outer;
    }
    return offset + line * image_bytes_;
  }

  bool is_line_inside(const std::vector<int64_t>& corner, const Tap& tap) const {
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      const int64_t at = corner[axis] + tap.steps[axis];
      if (at < 0 || at >= axes_[axis].inputs) return false;
    }
    return true;
  }

  // Fills one tap's pointers for the outputs from `start` on.
  void point_along_line(const std::byte* line, const Tap& tap, int64_t start,
                        std::span<const void*> pointers, Padding& padding) const {
    const Axis& x = axes_[0];
    const int64_t leftmost = start * x.stride - x.pad + tap.steps[0];
    const int64_t first = std::clamp<int64_t>(tap.first - start, 0, std::ssize(pointers));
    const int64_t end = std::clamp<int64_t>(tap.end - start, first, std::ssize(pointers));
    for (int64_t i = 0; i < first; ++i)
      pointers[i] = at_edge(line, leftmost + i * x.stride, padding);
    const int64_t step = x.stride * pixel_bytes_;
    for (int64_t i = first, at = leftmost * pixel_bytes_ + first * step; i < end; ++i, at += step) {
      pointers[i] = line + at;
    }
    for (int64_t i = end; i < std::ssize(pointers); ++i) {
      pointers[i] = at_edge(line, leftmost + i * x.stride, padding);
    }
  }

  // A run that leaves its line: zeros, or a padded copy.
  const void* at_edge(const std::byte* line, int64_t at, Padding& padding) const {
    const int64_t first = std::max<int64_t>(at, 0);
    const int64_t end = std::min(at + run_pixels_, axes_[0].inputs);
    if (first >= end) return padding.zeros;
    std::copy_n(padding.zeros, run_bytes(), padding.edges);
    std::copy(line + first * pixel_bytes_, line + end * pixel_bytes_,
              padding.edges + (first - at) * pixel_bytes_);
    return std::exchange(padding.edges, padding.edges + run_bytes());
  }

  Place input_;
  BoundZeroPoints zeros_;
  int64_t pixel_bytes_, image_bytes_;
  int64_t run_pixels_, group_bytes_;
  bool is_pointwise_ = false;
  std::vector<Axis> axes_;  // Innermost first.
  std::vector<Tap> taps_;
};

}  // namespace strobe::cpu

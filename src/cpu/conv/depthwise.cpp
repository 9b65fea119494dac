// Convolutions in which each channel has one filter of its own, of floats, bfloat16 or bytes.

#include <algorithm>
#include <numeric>

#include "base/rounding.h"
#include "cpu/conv/conv.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/zero_points.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// Sums that are not stored directly are finished in pieces of this size. Its pixels are a multiple
// of what every microkernel takes at once.
constexpr int64_t kPieceChannels = 128;
constexpr int64_t kPiecePixels = 14;
constexpr int64_t kPieceSums = 2 * kPieceChannels * kPiecePixels;
// A longer line is shared among tasks.
constexpr int64_t kMaxUnitPixels = 64 * kPiecePixels;

RightSides filters_by_tap(const plan::ConvCall& call, const Binding& binding) {
  RightSides sides = filters_as_right_sides(call, 1, binding);
  sides.packing = Packing::Rows;
  return sides;
}

DepthwiseMicrokernel depthwise_for(const plan::ConvCall& call, const Binding& binding) {
  const DType type = binding.type_of(call.input);
  const Microkernels& set = binding.microkernels;
  const std::optional<plan::Quantization>& left = call.quantized[0];
  const bool is_centred = type == DType::U8 && left && !left->zero && left->zero_code == 0;
  const FindDepthwise find = type == DType::F32    ? set.depthwise
                             : type == DType::BF16 ? set.dots->depthwise_bfloat16
                             : is_centred          ? set.dots->depthwise_centred_bytes
                                                   : set.dots->depthwise_bytes;
  const ir::Window& along = call.windows.back();
  return find(along.dilation == 1 ? binding(call.filter_shape.back()) : 1, along.stride);
}

class BoundDepthwise {
 public:
  BoundDepthwise(const plan::ConvCall& call, const Binding& binding)
      : microkernels_(binding.microkernels),
        microkernel_(depthwise_for(call, binding)),
        sides_(filters_by_tap(call, binding)),
        packed_(binding.packed(sides_)),
        input_(call.input, binding),
        epilogue_(call, call.input, call.out, binding),
        zeros_(call, DType::U8, binding),
        channels_(sides_.columns),
        lines_(binding(call.output_shape[0])) {
    for (size_t i = 0; i < call.windows.size(); ++i) {
      const ir::Window& window = call.windows[i];
      axes_.push_back({binding(call.input_shape[2 + i]), binding(call.output_shape[2 + i]),
                       binding(call.filter_shape[2 + i]), window.stride, window.dilation,
                       binding(window.pad_before)});
      if (i + 1 < call.windows.size()) lines_ *= axes_.back().outputs;
    }
    if (!call.exact) epilogue_.allow_folding_step();
    const plan::Buffer& buffer = binding.plan.buffers[call.input.buffer];
    const int64_t bytes = binding(buffer.elements) * input_.element_bytes;
    if (comes_from_afar(buffer, bytes)) {
      pixel_share_ = bytes / (lines_ * axes_.back().outputs);
      reach_ = reach_bytes(call, binding);
    }
    parts_ = ceil_div(axes_.back().outputs, kMaxUnitPixels);
    tasks_ = task_count(lines_ * axes_.back().outputs * ceil_div(channels_, microkernels_.lanes) *
                        (std::ssize(sides_.taps) + 4 + epilogue_.cycles()));
  }

  void operator()(const Launch& launch) const {
    const std::byte* filters = packed_;
    if (filters == nullptr) {
      std::byte* workspace = launch.workspace.reserve(packed_bytes(sides_, microkernels_));
      pack(sides_, microkernels_, launch.buffers[sides_.buffer], workspace, launch.queue);
      filters = workspace;
    }
    for_ranges(launch.queue, lines_ * parts_, tasks_, [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) run_unit(launch, filters, unit);
    });
  }

  void operator()(const Launch& launch, int64_t first, int64_t end) const {
    for (int64_t unit = first * parts_; unit < end * parts_; ++unit)
      run_unit(launch, packed_, unit);
  }

 private:
  struct Axis {
    int64_t inputs, outputs, taps, stride, dilation, pad;
  };

  // Lists the runs of taps of a line of output that lie on lines of input, from this axis inwards.
  // `rest` is the line's number within what the outer axes have chosen.
  void list_runs(size_t axis, int64_t rest, int64_t lines, const std::byte* input, int64_t line,
                 const std::byte* filters, int64_t tap, std::vector<TapRun>& runs) const {
    const Axis& along = axes_[axis];
    const int64_t pixel_bytes = channels_ * input_.element_bytes;
    if (axis + 1 == axes_.size()) {
      for (int64_t i = 0; i < along.taps; i += microkernel_.run_taps) {
        runs.push_back({input + line * along.inputs * pixel_bytes, i * along.dilation - along.pad,
                        filters + (tap * along.taps + i) * pixel_bytes});
      }
      return;
    }
    const int64_t inner = divide(lines, along.outputs).quotient;
    const auto [at, within] = divide(rest, inner);
    for (int64_t i = 0; i < along.taps; ++i) {
      const int64_t from = at * along.stride + i * along.dilation - along.pad;
      if (from < 0 || from >= along.inputs) continue;
      list_runs(axis + 1, within, inner, input, line * along.inputs + from, filters,
                tap * along.taps + i, runs);
    }
  }

  // A unit is part of one line.
  void run_unit(const Launch& launch, const std::byte* filters, int64_t unit) const {
    thread_local std::vector<TapRun> room;
    std::vector<TapRun>& runs = room;
    const auto [number, part] = divide(unit, parts_);
    int64_t image_lines = 1;
    for (const Axis& axis : std::span(axes_).first(axes_.size() - 1)) image_lines *= axis.outputs;
    const auto [image, rest] = divide(number, image_lines);
    runs.clear();
    list_runs(0, rest, image_lines, input_.in<std::byte>(launch), image, filters, 0, runs);

    const Axis& x = axes_.back();
    const int64_t first = part * kMaxUnitPixels;
    const int64_t end = std::min(first + kMaxUnitPixels, x.outputs);
    DepthwiseLine line{.runs = runs.data(),
                       .run_count = std::ssize(runs),
                       .first = first,
                       .outputs = end - first,
                       .stride = x.stride,
                       .pixels = x.inputs,
                       .channels = channels_,
                       .pitch = channels_,
                       .prefetch = input_.in<std::byte>(launch) +
                                   (number * x.outputs + first) * pixel_share_ + reach_,
                       .prefetch_step = divide(pixel_share_ * microkernels_.lanes,
                                               round_up(channels_, microkernels_.lanes))
                                            .quotient,
                       .flips = zeros_.flips()};
    const int64_t start = number * x.outputs * channels_;
    line.stores_halves = input_.type == DType::BF16 && epilogue_.is_head_into(DType::BF16);
    if ((epilogue_.is_direct() || line.stores_halves) && !epilogue_.has_addend()) {
      const int64_t offset = start + first * channels_;
      line.out = epilogue_.out(launch, offset), line.out_stride = channels_;
      line.head = epilogue_.head(launch, 0, offset);
      microkernel_.run(line);
      return epilogue_.finish(launch, {0, offset, channels_, line.outputs, channels_});
    }
    line.stores_halves = false;
    line.out = room_for_sums(kPieceSums);
    const int64_t pixels = kPieceSums / round_up(std::min(channels_, kPieceChannels), kBlock) /
                           kPiecePixels * kPiecePixels;
    for (; line.first < end; line.first += pixels) {
      line.outputs = std::min(pixels, end - line.first);
      for (line.channel = 0; line.channel < channels_; line.channel += kPieceChannels) {
        line.channels = std::min(kPieceChannels, channels_ - line.channel);
        line.out_stride = (line.channels + microkernels_.lanes - 1) & -microkernels_.lanes;
        line.zeros = zeros_.from(launch, line.channel);
        microkernel_.run(line);
        line.prefetch += line.outputs * line.prefetch_step *
                         divide(line.out_stride, microkernels_.lanes).quotient;
        epilogue_.store(launch,
                        {line.channel, start + line.first * channels_ + line.channel, channels_,
                         line.outputs, line.channels},
                        line.out, line.out_stride);
      }
    }
  }

  const Microkernels& microkernels_;
  DepthwiseMicrokernel microkernel_;
  RightSides sides_;
  const std::byte* packed_;  // Null unless the filters are a weight.
  Place input_;
  BoundEpilogue epilogue_;
  BoundZeroPoints zeros_;
  std::vector<Axis> axes_;
  int64_t channels_, lines_, parts_ = 0, tasks_ = 0;
  int64_t pixel_share_ = 0, reach_ = 0;  // Of an input that is prefetched, in bytes.
};

std::optional<double> estimate_depthwise(const plan::ConvCall& call, const Binding&) {
  return is_depthwise(call.filter_shape, call.groups) ? std::optional(0.0) : std::nullopt;
}

}  // namespace

bool is_depthwise(const ir::Shape& filters, int64_t groups) {
  if (groups == 1 || !std::ranges::all_of(filters, &ir::Size::is_static)) return false;
  return filters[0].is(groups) && filters[1].is(1) &&
         element_count(filters).sample() <= groups * kMaxTapRuns;
}

extern constexpr Candidate<plan::ConvCall> kDepthwiseConv{
    {"depthwise_conv", estimate_depthwise, kConstructs<BoundDepthwise>},
    kOnly<filters_by_tap>,
    [](const plan::ConvCall& call, const Binding& binding) -> BoundLines {
      return BoundDepthwise(call, binding);
    }};

}  // namespace strobe::cpu

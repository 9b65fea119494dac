#include "cpu/conv/winograd.h"

#include <array>
#include <atomic>

#include "base/rounding.h"
#include "cpu/conv/conv.h"
#include "cpu/elementwise/casts.h"
#include "cpu/gemm/gemm.h"

namespace strobe::cpu {
namespace {

// The transformed inputs of a block of squares, and their matmuls with one panel, should stay in
// the second-level cache. Too few squares would not pay for reading the filters.
constexpr int64_t kMinSquares = 30;
constexpr int64_t kMaxSquares = 60;
// Transformed filters are several times the size of the plain ones. This bounds what a layer adds.
constexpr int64_t kMaxFilterBytes = 6 << 20;
// Larger squares round more, so they must bring the time down to this share.
constexpr double kClearGain = 0.85;

int64_t points_of(int64_t side) { return (side + 2) * (side + 2); }

class BoundWinograd {
 public:
  BoundWinograd(const plan::ConvCall& call, const RightSides& sides, const Binding& binding)
      : microkernels_(binding.microkernels),
        transforms_(microkernels_.winograd(sides.winograd, binding.type_of(call.input))),
        filters_(reinterpret_cast<const float*>(binding.packed(sides))),
        input_(call.input, binding),
        epilogue_(call, call.input, call.out, binding),
        in_shape_(resolve(call.input_shape, binding.values)),
        out_shape_(resolve(call.output_shape, binding.values)),
        pads_{binding(call.windows[0].pad_before), binding(call.windows[1].pad_before)},
        side_(sides.winograd),
        points_(points_of(side_)),
        down_(ceil_div(out_shape_[2], side_)),
        across_(ceil_div(out_shape_[3], side_)),
        squares_(out_shape_[0] * down_ * across_),
        panels_(ceil_div(sides.columns, microkernels_.panel_width)),
        pitch_(round_up(sides.depth, kBlock)),
        zeros_(sides.depth) {
    const int64_t width = std::min(round_up(sides.columns, kBlock), microkernels_.panel_width);
    const int64_t fitting =
        second_level_cache_bytes() / (points_ * (pitch_ + width) * int64_t{sizeof(float)});
    blocks_ = ceil_div(squares_, std::clamp(fitting, kMinSquares, kMaxSquares));
    blocks_ = std::max(blocks_, std::min(ceil_div(core_count(), panels_), squares_ / kTileRows));
    const int64_t most = ceil_div(squares_, blocks_);
    // The extra line keeps the points of a square from sharing cache sets.
    input_stride_ = most * pitch_ | kBlock;
    sums_stride_ = round_up(most * width, kBlock) | kBlock;
    const plan::Buffer& buffer = binding.plan.buffers[call.input.buffer];
    const int64_t bytes = binding(buffer.elements) * input_.element_bytes;
    if (comes_from_afar(buffer, bytes) &&
        transformed_bytes(sides, microkernels_) <= second_level_cache_bytes() / 2)
      square_bytes_ = bytes / squares_;
    tasks_ = task_count(squares_ * points_ * sides.depth * sides.columns / microkernels_.lanes);
  }

  void operator()(const Launch& launch) const {
    static std::atomic<int64_t> launches = 0;
    const int64_t number = ++launches;
    for_ranges(launch.queue, blocks_ * panels_, tasks_, [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) run_unit(launch, number, unit);
    });
  }

 private:
  struct Square {
    int64_t image, row, column;  // Of its first output.
  };

  // A thread's latest transformed block, which its next unit is likely to need too.
  struct Transformed {
    Scratch scratch;
    int64_t launch = 0, block = 0;
  };

  Square locate(int64_t square) const {
    const auto [line, column] = divide(square, across_);
    const auto [image, row] = divide(line, down_);
    return {image, row * side_, column * side_};
  }

  // A unit is one block of squares by one panel.
  void run_unit(const Launch& launch, int64_t number, int64_t unit) const {
    thread_local Transformed latest;
    const auto [block, panel] = divide(unit, panels_);
    const int64_t first = part_start(squares_, block, blocks_);
    const int64_t count = part_start(squares_, block + 1, blocks_) - first;
    auto* inputs = reinterpret_cast<float*>(
        latest.scratch.reserve(points_ * (input_stride_ + sums_stride_) * int64_t{sizeof(float)}));
    float* sums = inputs + points_ * input_stride_;
    if (latest.launch != number || latest.block != block) {
      for (int64_t i = 0; i < count; ++i) transform(launch, locate(first + i), inputs + i * pitch_);
      latest.launch = number, latest.block = block;
    }

    const int64_t channel = panel * microkernels_.panel_width;
    const int64_t channels = std::min(microkernels_.panel_width, out_shape_[1] - channel);
    const int64_t width = round_up(channels, microkernels_.lanes);
    multiply(inputs, count, channel, width, sums,
             panel == 0 ? next_inputs(launch, first + count) : nullptr);
    const Strides strides{out_shape_[3] * out_shape_[1], out_shape_[1]};
    const int64_t staged_row = std::min(count, across_) * side_ * width;
    float* staged = epilogue_.is_direct() ? nullptr : room_for_sums(side_ * staged_row);
    for (int64_t i = 0; i < count; ++i) {
      const Square at = locate(first + i);
      const int64_t offset =
          (at.image * out_shape_[2] + at.row) * strides.row + at.column * strides.column + channel;
      // The squares of a line that this block has are finished together.
      const int64_t before = std::min(at.column, i * side_);
      const int64_t rows = std::min(side_, out_shape_[2] - at.row);
      const int64_t columns = std::min(side_, out_shape_[3] - at.column);
      if (staged != nullptr) {
        transforms_.output(sums + i * width, sums_stride_, channels, staged + before * width,
                           {staged_row, width}, rows, columns, {});
      } else {
        transforms_.output(sums + i * width, sums_stride_, channels, epilogue_.out(launch, offset),
                           strides, rows, columns, epilogue_.head(launch, channel, offset));
      }
      if (i + 1 < count && at.column + side_ < out_shape_[3]) continue;
      for (int64_t y = 0; y < rows; ++y) {
        const Results line{channel, offset + y * strides.row - before * strides.column,
                           strides.column, before + columns, channels};
        staged != nullptr ? epilogue_.store(launch, line, staged + y * staged_row, width)
                          : epilogue_.finish(launch, line);
      }
    }
  }

  void transform(const Launch& launch, Square at, float* points) const {
    std::array<const void*, 36> pixels{};
    const void** pixel = pixels.data();
    for (int64_t y = at.row - pads_[0]; y < at.row - pads_[0] + side_ + 2; ++y) {
      for (int64_t x = at.column - pads_[1]; x < at.column - pads_[1] + side_ + 2; ++x) {
        const bool inside = y >= 0 && y < in_shape_[2] && x >= 0 && x < in_shape_[3];
        const int64_t index = (at.image * in_shape_[2] + y) * in_shape_[3] + x;
        *pixel++ = inside ? input_.in<const void>(launch, index * in_shape_[1]) : zeros_.data();
      }
    }
    transforms_.input(pixels.data(), in_shape_[1], points, input_stride_);
  }

  // Those of the block from this square on, as if they lay in order. Null if they need no prefetch.
  const std::byte* next_inputs(const Launch& launch, int64_t square) const {
    if (square_bytes_ == 0) return nullptr;
    return input_.in<std::byte>(launch, (side_ + 1) * in_shape_[3] * in_shape_[1]) +
           square * square_bytes_;
  }

  // One matmul for each point, of its inputs and a panel of its filters.
  void multiply(const float* inputs, int64_t count, int64_t channel, int64_t width, float* sums,
                const std::byte* ahead) const {
    std::array<const void*, kMaxSquares> rows{};
    for (int64_t i = 0; i < count; ++i) rows[i] = inputs + i * pitch_;
    Tile tile{.rows = count,
              .columns = width,
              .taps = 1,
              .depth = in_shape_[1],
              .a = rows.data(),
              .b = filters_ + channel * points_ * in_shape_[1],
              .prefetch_step = prefetch_step(width * kWordBytes, count),
              .out = sums,
              .out_stride = width};
    for (int64_t point = 0; point < points_; ++point) {
      const float* next = tile.b + tile.depth * width;
      tile.prefetch = reinterpret_cast<const std::byte*>(next);
      if (ahead != nullptr) {
        tile.prefetch = ahead + point * count * square_bytes_ / points_;
        tile.prefetch_step = ceil_div(square_bytes_ * kTileRows, points_ * tile.depth);
      }
      microkernels_.dense.run(tile);
      tile.a_offset += input_stride_;
      tile.b = next;
      tile.out += sums_stride_;
    }
  }

  const Microkernels& microkernels_;
  WinogradTransforms transforms_;
  const float* filters_;
  Place input_;
  BoundEpilogue epilogue_;
  std::vector<int64_t> in_shape_, out_shape_;
  std::array<int64_t, 2> pads_;
  int64_t side_, points_;
  int64_t down_, across_, squares_, panels_;
  int64_t pitch_;  // From one square's transformed input to the next's.
  std::vector<float> zeros_;
  int64_t blocks_ = 0, tasks_ = 0;
  int64_t square_bytes_ = 0;                    // Its share of an input that is prefetched.
  int64_t input_stride_ = 0, sums_stride_ = 0;  // From one point to the next.
};

struct Squares {
  int64_t side;
  double cost;
};

// Those that should be fastest for the sizes seen while planning, if they beat a direct
// convolution.
std::optional<Squares> choose_squares(const plan::ConvCall& call, const Binding& binding) {
  if (!binding.allows_winograd || !suits_winograd(call) ||
      !has_constant_right_side(call, binding.plan) || kNarrowConv.estimate(call, binding)) {
    return std::nullopt;
  }
  const int64_t lanes = binding.microkernels.lanes;
  const int64_t depth = call.filter_shape[1].sample();
  const int64_t vectors = ceil_div(call.filter_shape[0].sample(), lanes);
  const auto squares = [&](int64_t side) {
    return call.output_shape[0].sample() * ceil_div(call.output_shape[2].sample(), side) *
           ceil_div(call.output_shape[3].sample(), side);
  };
  // Time is counted in multiply-adds of vectors. A vector of filters takes as long as 24 to fetch,
  // and a vector of one point as long as 20 to transform.
  const auto gemm_time = [&](int64_t rows) {
    return static_cast<double>(depth * vectors) * static_cast<double>(std::max<int64_t>(rows, 24));
  };
  std::optional<Squares> best;
  const double plain = dense_cost(binding.type_of(call.input));
  const double direct = 9 * gemm_time(squares(1));
  for (const int64_t side : {2, 4}) {
    const int64_t bytes = points_of(side) * depth * vectors * lanes * int64_t{sizeof(float)};
    const auto transforms = static_cast<double>(squares(side) * (ceil_div(depth, lanes) + vectors));
    const double time =
        static_cast<double>(points_of(side)) * (gemm_time(squares(side)) + 20 * transforms);
    if (bytes <= kMaxFilterBytes && time / direct < kClearGain * (best ? best->cost : plain))
      best = {side, time / direct};
  }
  return best;
}

RightSides transformed_filters(const plan::ConvCall& call, const Binding& binding) {
  RightSides sides = filters_as_right_sides(call, 1, binding);
  sides.winograd = choose_squares(call, binding).value_or(Squares{}).side;
  return sides;
}

}  // namespace

bool suits_winograd(const plan::ConvCall& call) {
  const auto is_plain = [](const ir::Window& each) {
    return each.stride == 1 && each.dilation == 1;
  };
  return !call.exact && call.accumulator == DType::F32 && call.groups == 1 &&
         call.windows.size() == 2 && call.filter_shape[2].is(3) && call.filter_shape[3].is(3) &&
         std::ranges::all_of(call.windows, is_plain);
}

int64_t transformed_bytes(const RightSides& sides, const Microkernels& microkernels) {
  return points_of(sides.winograd) * sides.depth * round_up(sides.columns, microkernels.lanes) *
         int64_t{sizeof(float)};
}

void transform_filters(const RightSides& sides, const Microkernels& microkernels,
                       const std::byte* source, std::byte* result, const runtime::Queue& queue) {
  const int64_t points = points_of(sides.winograd);
  const int64_t columns = round_up(sides.columns, microkernels.lanes);
  Block taps = allocate_host(packed_bytes(sides, microkernels));
  pack(sides, microkernels, source, taps.get(), queue);
  if (sides.type != DType::F32) {
    const int64_t count = 9 * sides.depth * columns;
    const Block halves = std::exchange(taps, allocate_host(count * kWordBytes));
    widen(microkernels, halves.get(), sides.type, count, reinterpret_cast<float*>(taps.get()));
  }
  const auto transform_panels = [&](int64_t first, int64_t end) {
    for (int64_t panel = first; panel < end; ++panel) {
      const int64_t column = panel * microkernels.panel_width;
      const int64_t count = sides.depth * std::min(microkernels.panel_width, columns - column);
      microkernels.winograd(sides.winograd, DType::F32)
          .filters(reinterpret_cast<const float*>(taps.get()) + column * sides.depth * 9, count,
                   reinterpret_cast<float*>(result) + column * sides.depth * points, count);
    }
  };
  for_ranges(queue, ceil_div(columns, microkernels.panel_width),
             task_count(points * sides.depth * columns), transform_panels);
}

extern constexpr Candidate<plan::ConvCall> kWinogradConv{
    {"winograd_conv",
     [](const plan::ConvCall& call, const Binding& binding) {
       const std::optional<Squares> squares = choose_squares(call, binding);
       return squares ? std::optional(squares->cost) : std::nullopt;
     },
     [](const plan::ConvCall& call, const Binding& binding) -> std::optional<BoundStep> {
       return BoundWinograd(call, transformed_filters(call, binding), binding);
     }},
    kOnly<transformed_filters>};

}  // namespace strobe::cpu

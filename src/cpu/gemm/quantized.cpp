// Products with block-quantised weights. The codes are packed as if each word of them were a
// float, so that a vector holds the same word of neighbouring columns.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/rounding.h"
#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

using Quantized = ir::QuantizedMatMul;

// With more rows than this it pays to dequantise each piece of a panel once, for the usual tiles.
constexpr int64_t kMostVectors = 3;
// The depth of such a piece: with AVX2 it takes half of the first-level cache.
constexpr int64_t kPieceDepth = 256;
// The rows that share one piece.
constexpr int64_t kMostPieceRows = 192;

RightSides right_sides(const plan::RoutineCall& call, int position, const Binding& size) {
  const plan::Operand& operand = call.operands[position];
  const int64_t words = size(operand.shape[1]) / (position == Quantized::Codes ? 4 : 1);
  return {operand.buffer, {0}, {0}, words, size(operand.shape[0]), {1, words}};
}

class BoundQuantized {
 public:
  BoundQuantized(const ir::QuantizedMatMul& product, const plan::RoutineCall& call,
                 const Binding& size)
      : product_(product),
        routines_(size.routines),
        x_(call.operands[Quantized::X], size),
        bias_(call.operands[Quantized::Bias], size),
        out_(call.results[0], size),
        depth_(x_.shape.back()),
        columns_(out_.shape.back()),
        rows_(size(size.plan.buffers[out_.buffer].elements) / columns_),
        panels_(ceil_div(columns_, routines_.panel_width)) {
    for (const int position : {Quantized::Codes, Quantized::Scales, Quantized::Zeros}) {
      if (call.operands[position].buffer == ir::kAbsent) continue;
      sides_.push_back(right_sides(call, position, size));
      packed_.push_back(size.packed(sides_.back()));
    }
    for (int i = 0; i < std::ssize(factors_); ++i) {
      factors_[i] = std::ldexp(1.0F, -(i * product.bits % 16));
    }
  }

  void operator()(const Launch& launch) const {
    const bool by_vectors = rows_ <= kMostVectors;
    int64_t bytes = by_vectors ? round_up(2 * rows_ * depth_ * 4, kHostAlignment) : 0;
    std::array<int64_t, 3> places{};
    for (size_t i = 0; i < sides_.size(); ++i) {
      if (packed_[i] == nullptr)
        places[i] = std::exchange(bytes, bytes + packed_bytes(sides_[i], routines_));
    }
    std::byte* workspace = launch.workspace.reserve(bytes);
    Forms forms{};
    for (size_t i = 0; i < sides_.size(); ++i) {
      if (packed_[i] == nullptr) {
        pack(sides_[i], routines_, launch.buffers[sides_[i].buffer], workspace + places[i],
             launch.queue);
      }
      forms[i] = reinterpret_cast<const float*>(packed_[i] ? packed_[i] : workspace + places[i]);
    }
    if (by_vectors) {
      multiply_vectors(launch, forms, reinterpret_cast<float*>(workspace));
    } else {
      multiply_matrix(launch, forms);
    }
  }

 private:
  // The packed codes, scales and zeros.
  using Forms = std::array<const float*, 3>;

  QuantizedPanel panel_at(const Forms& forms, int64_t column, int64_t first, int64_t depth) const {
    const int64_t columns = std::min(routines_.panel_width, columns_ - column);
    const int64_t width = round_up(columns, routines_.lanes);
    const int64_t by_block = (column * depth_ + first * width) / product_.block;
    return {.bits = product_.bits,
            .columns = columns,
            .blocks = depth / product_.block,
            .block_words = product_.block * product_.bits / 32,
            .codes = forms[0] + (column * depth_ + first * width) * product_.bits / 32,
            .scales = forms[1] + by_block,
            .zeros = forms[2] != nullptr ? forms[2] + by_block : nullptr};
  }

  const float* bias_at(const Launch& launch, int64_t column) const {
    return bias_.buffer == ir::kAbsent ? nullptr : bias_.in<float>(launch) + column;
  }

  int64_t tasks() const { return task_count(rows_ * columns_ * depth_ / routines_.lanes); }

  void multiply_vectors(const Launch& launch, const Forms& forms, float* scaled) const {
    const float* x = x_.in<float>(launch);
    const int64_t blocks = depth_ / product_.block;
    float* sums = scaled + rows_ * depth_;
    for (int64_t at = 0; at < rows_ * depth_; at += std::ssize(factors_)) {
      std::array<float, 16> part = factors_;  // A copy aliases nothing, so this vectorises.
      for (size_t i = 0; i < part.size(); ++i) part[i] *= x[at + i];
      std::ranges::copy(part, scaled + at);
    }
    std::fill_n(sums, rows_ * blocks, 0.0F);
    routines_.fold(ir::ScalarOp::Add, DType::F32)(x_.in(launch), product_.block, rows_ * blocks,
                                                  product_.block,
                                                  reinterpret_cast<std::byte*>(sums));
    const auto work = [&](int64_t first, int64_t end) {
      for (int64_t index = first; index < end; ++index) {
        const int64_t column = index * routines_.panel_width;
        const QuantizedPanel panel = panel_at(forms, column, 0, depth_);
        for (int64_t row = 0; row < rows_; ++row) {
          routines_.multiply_quantized(panel, scaled + row * depth_, sums + row * blocks,
                                       bias_at(launch, column),
                                       out_.in<float>(launch) + row * columns_ + column);
        }
      }
    };
    for_ranges(launch.queue, panels_, tasks(), work);
  }

  void multiply_matrix(const Launch& launch, const Forms& forms) const {
    const int64_t block_rows =
        round_up(ceil_div(rows_, ceil_div(rows_, kMostPieceRows)), kTileRows);
    const auto work = [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t row = unit / panels_ * block_rows;
        multiply_block(launch, forms, row, std::min(row + block_rows, rows_),
                       unit % panels_ * routines_.panel_width);
      }
    };
    for_ranges(launch.queue, ceil_div(rows_, block_rows) * panels_, tasks(), work);
  }

  void multiply_block(const Launch& launch, const Forms& forms, int64_t first_row, int64_t end_row,
                      int64_t column) const {
    thread_local Scratch scratch;
    const int64_t most = std::max(kPieceDepth, product_.block);
    auto* piece = reinterpret_cast<float*>(scratch.reserve(most * routines_.panel_width * 4));
    std::array<const float*, kTileRows> rows{};
    for (int64_t k = 0; k < depth_; k += most) {
      const int64_t depth = std::min(most, depth_ - k);
      const QuantizedPanel panel = panel_at(forms, column, k, depth);
      routines_.dequantize(panel, piece);
      for (int64_t row = first_row; row < end_row; row += kTileRows) {
        const int64_t count = std::min(kTileRows, end_row - row);
        for (int64_t i = 0; i < count; ++i) rows[i] = x_.in<float>(launch) + (row + i) * depth_;
        routines_.multiply({.rows = count,
                            .columns = panel.columns,
                            .taps = 1,
                            .depth = depth,
                            .a = rows.data(),
                            .a_offset = k,
                            .b = piece,
                            .prefetch = reinterpret_cast<const std::byte*>(piece),
                            .out = out_.in<float>(launch) + row * columns_ + column,
                            .out_stride = columns_,
                            .resumes = k > 0,
                            .finishes = k + depth == depth_,
                            .epilogue = {.bias = bias_at(launch, column)}});
      }
    }
  }

  ir::QuantizedMatMul product_;
  const Routines& routines_;
  Operand x_, bias_, out_;
  int64_t depth_, columns_, rows_, panels_;
  std::vector<RightSides> sides_;
  std::vector<const std::byte*> packed_;  // Null for a side that each Run must pack.
  std::array<float, 16> factors_{};
};

}  // namespace

std::vector<RightSides> constant_right_sides(const plan::RoutineCall& call, const Binding& size) {
  std::vector<RightSides> sides;
  if (!std::holds_alternative<ir::QuantizedMatMul>(call.routine)) return sides;
  for (const int position : {Quantized::Codes, Quantized::Scales, Quantized::Zeros}) {
    const plan::Operand& operand = call.operands[position];
    if (operand.buffer != ir::kAbsent && size.plan.buffers[operand.buffer].weight &&
        std::ranges::all_of(operand.shape, &ir::Size::is_static)) {
      sides.push_back(right_sides(call, position, size));
    }
  }
  return sides;
}

BoundStep bind_routine(const ir::QuantizedMatMul& product, const plan::RoutineCall& call,
                       const Binding& size) {
  return BoundQuantized(product, call, size);
}

}  // namespace strobe::cpu

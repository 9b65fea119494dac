// ir::Experts. Each expert's weights are packed as a matmul's are. A Run groups the rows by their
// expert, and so reads each chosen expert once, and no other.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "cpu/elementwise/casts.h"
#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// As for blocked matmuls: the most rows that read codes directly, the depth of a piece of floats,
// and the most rows that share one.
constexpr int64_t kMaxDirectRows = 3;
constexpr int64_t kExpertPieceDepth = 256;
constexpr int64_t kMaxGroupRows = 192;

// The weights, and any scales and zeros. A word of codes is packed as a float is.
std::vector<RightSides> expert_sides(const plan::RoutineCall& call, const Binding& binding) {
  std::vector<RightSides> sides;
  for (const plan::Operand& given : std::span(call.operands).subspan(ir::Experts::Weights)) {
    if (given.buffer == ir::kAbsent) continue;
    const Operand matrices(given, binding);
    const DType type = matrices.type == DType::U8 ? DType::F32 : matrices.type;
    const int64_t depth = matrices.shape[2] * byte_size(matrices.type) / byte_size(type);
    RightSides& side =
        sides.emplace_back(given.buffer, std::vector<int64_t>(), std::vector<int64_t>{0}, depth,
                           matrices.shape[1], Strides{1, depth});
    side.type = type;
    for (int64_t expert = 0; expert < matrices.shape[0]; ++expert)
      side.starts.push_back(matrices.offset / byte_size(type) + expert * side.columns * depth);
  }
  return sides;
}

class BoundExperts {
 public:
  BoundExperts(const ir::Experts& experts, const plan::RoutineCall& call, const Binding& binding)
      : how_(experts),
        microkernels_(binding.microkernels),
        x_(call.operands[ir::Experts::Rows], binding),
        choices_(call.operands[ir::Experts::Choices], binding),
        out_(call.result, binding),
        depth_(x_.shape[1]),
        count_(out_.shape[0]),
        columns_(out_.shape[1]),
        sides_(expert_sides(call, binding)) {
    for (const RightSides& side : sides_) {
      packed_.push_back(binding.packed(side));
      matrix_bytes_.push_back(packed_matrix_bytes(side, microkernels_));
    }
    for (int i = 0; i < std::ssize(factors_); ++i)
      factors_[i] = std::ldexp(1.0F, -(i * how_.bits % 16));
  }

  void operator()(const Launch& launch) const {
    std::vector<int64_t> slots(count_);
    std::vector<Group> groups = group_slots(choices_.in<int64_t>(launch), slots);
    const float* x = prepare(launch, groups);
    const int64_t panels = ceil_div(columns_, microkernels_.panel_width);
    const auto work = [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) {
        multiply(groups[unit / panels], x, unit % panels * microkernels_.panel_width,
                 out_.in<float>(launch));
      }
    };
    for_ranges(launch.queue, std::ssize(groups) * panels,
               task_count(count_ * columns_ * depth_ / microkernels_.lanes), work);
  }

 private:
  // Some rows of the result that have one expert.
  struct Group {
    int64_t expert;
    std::span<const int64_t> slots;
    std::byte* rows = nullptr;  // As its microkernel reads them, unless that is as floats.
    std::array<const std::byte*, 3> forms{};  // The expert's packed weights, scales and zeros.
  };

  std::vector<Group> group_slots(const int64_t* choices, std::span<int64_t> slots) const {
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::sort(slots, {}, [&](int64_t slot) { return std::pair(choices[slot], slot); });
    std::vector<Group> groups;
    for (int64_t first = 0, end = 0; first < count_; first = end) {
      const int64_t expert = choices[slots[first]];
      while (end < std::min(count_, first + kMaxGroupRows) && choices[slots[end]] == expert) ++end;
      groups.push_back({expert, slots.subspan(first, end - first)});
    }
    return groups;
  }

  const float* row_of(const float* x, int64_t slot) const {
    return x + slot / (count_ / x_.shape[0]) * depth_;
  }

  // What a group's rows take in the workspace.
  int64_t prepared_bytes(const Group& group) const {
    const int64_t rows = std::ssize(group.slots);
    if (how_.allows_bytes) return rows * depth_ / ByteBlock::kSize * int64_t{sizeof(ByteBlock)};
    if (how_.bits == 0 || rows > kMaxDirectRows) return 0;
    return rows * (depth_ + depth_ / how_.block) * kWordBytes;
  }

  // Completes the groups, and returns the rows as floats. Experts that are no weights are packed
  // now.
  const float* prepare(const Launch& launch, std::vector<Group>& groups) const {
    const auto lay_out = [&](std::byte* workspace, int64_t at) {
      const auto take = [&](int64_t bytes) {
        const int64_t start = std::exchange(at, at + round_up(bytes, kHostAlignment));
        return workspace != nullptr && bytes > 0 ? workspace + start : nullptr;
      };
      for (Group& group : groups) {
        group.rows = take(prepared_bytes(group));
        for (size_t i = 0; i < sides_.size(); ++i) {
          group.forms[i] =
              packed_[i] ? packed_[i] + group.expert * matrix_bytes_[i] : take(matrix_bytes_[i]);
        }
      }
      return at;
    };
    const int64_t elements = x_.shape[0] * depth_;
    const int64_t wide_bytes =
        x_.type == DType::F32 ? 0 : round_up(elements * kWordBytes, kHostAlignment);
    std::byte* workspace = launch.workspace.reserve(lay_out(nullptr, wide_bytes));
    lay_out(workspace, wide_bytes);
    float* x = wide_bytes > 0 ? reinterpret_cast<float*>(workspace) : x_.in<float>(launch);
    if (wide_bytes > 0) widen(microkernels_, x_.in(launch), x_.type, elements, x);

    const auto work = [&](int64_t first, int64_t end) {
      for (const Group& group : std::span(groups).subspan(first, end - first)) {
        if (group.rows != nullptr) prepare_rows(group, x);
        for (size_t i = 0; i < sides_.size(); ++i) {
          if (packed_[i] != nullptr) continue;
          pack_matrix(sides_[i], microkernels_, launch.buffers[sides_[i].buffer], group.expert,
                      const_cast<std::byte*>(group.forms[i]));
        }
      }
    };
    for_ranges(launch.queue, std::ssize(groups), task_count(count_ * depth_ / 2), work);
    return x;
  }

  void prepare_rows(const Group& group, const float* x) const {
    const int64_t rows = std::ssize(group.slots);
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = row_of(x, group.slots[row]);
      if (how_.allows_bytes) {
        const int64_t blocks = depth_ / ByteBlock::kSize;
        const int64_t top = row - row % kTileRows;
        microkernels_.round_to_bytes(
            from, blocks, reinterpret_cast<ByteBlock*>(group.rows) + top * blocks + row - top,
            std::min(kTileRows, rows - top));
        continue;
      }
      const int64_t blocks = depth_ / how_.block;
      float* scaled = reinterpret_cast<float*>(group.rows) + row * (depth_ + blocks);
      for (int64_t at = 0; at < depth_; at += std::ssize(factors_)) {
        std::array<float, 16> part = factors_;  // A copy aliases nothing, so this vectorises.
        for (size_t i = 0; i < part.size(); ++i) part[i] *= from[at + i];
        std::ranges::copy(part, scaled + at);
      }
      std::fill_n(scaled + depth_, blocks, 0.0F);
      microkernels_.reduction(ir::ScalarOp::Add, DType::F32)(
          reinterpret_cast<const std::byte*>(from), how_.block, blocks, how_.block,
          reinterpret_cast<std::byte*>(scaled + depth_));
    }
  }

  int64_t columns_from(int64_t column) const {
    return std::min(microkernels_.panel_width, columns_ - column);
  }

  // Where one of the packed forms has the panel's depth `k`.
  const std::byte* form_at(const Group& group, size_t form, int64_t column, int64_t k) const {
    if (form >= sides_.size()) return nullptr;
    const RightSides& side = sides_[form];
    const int64_t width = round_up(columns_from(column), microkernels_.lanes);
    return group.forms[form] +
           (column * side.depth + k * side.depth / depth_ * width) * byte_size(side.type);
  }

  QuantizedPanel panel_at(const Group& group, int64_t column, int64_t k, int64_t depth) const {
    return {.bits = how_.bits,
            .columns = columns_from(column),
            .blocks = depth / how_.block,
            .block_words = how_.block * how_.bits / 32,
            .codes = reinterpret_cast<const float*>(form_at(group, 0, column, k)),
            .scales = form_at(group, 1, column, k),
            .scale_type = sides_[1].type,
            .zeros = reinterpret_cast<const float*>(form_at(group, 2, column, k))};
  }

  // By one panel.
  void multiply(const Group& group, const float* x, int64_t column, float* out) const {
    thread_local Scratch scratch;
    const int64_t rows = std::ssize(group.slots);
    const int64_t width = microkernels_.panel_width;
    auto* sums = reinterpret_cast<float*>(scratch.reserve(kMaxGroupRows * width * kWordBytes));
    if (group.rows == nullptr) {
      multiply_pieces(group, x, column, sums);
    } else if (const QuantizedPanel panel = panel_at(group, column, 0, depth_); how_.allows_bytes) {
      const auto* blocks = reinterpret_cast<const ByteBlock*>(group.rows);
      for (int64_t row = 0; row < rows; row += kTileRows) {
        microkernels_.dots->multiply_nibbles(panel, blocks + row * depth_ / ByteBlock::kSize,
                                             std::min(kTileRows, rows - row), sums + row * width,
                                             width);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        const float* scaled =
            reinterpret_cast<const float*>(group.rows) + row * (depth_ + panel.blocks);
        microkernels_.multiply_quantized(panel, scaled, scaled + depth_, sums + row * width);
      }
    }
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(sums + row * width, columns_from(column),
                  out + group.slots[row] * columns_ + column);
  }

  // Each piece of the panel becomes floats once, for the usual tiles. They fetch the next piece.
  void multiply_pieces(const Group& group, const float* x, int64_t column, float* sums) const {
    thread_local Scratch scratch;
    const int64_t rows = std::ssize(group.slots);
    const int64_t width = round_up(columns_from(column), microkernels_.lanes);
    const int64_t most = std::max(kExpertPieceDepth, how_.block);
    auto* piece = reinterpret_cast<float*>(scratch.reserve(most * width * kWordBytes));
    std::array<const void*, kMaxGroupRows> left;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int64_t row = 0; row < rows; ++row) left[row] = row_of(x, group.slots[row]);
    const DType type = sides_[0].type;
    const int64_t step = width * (how_.bits > 0 ? how_.bits : bit_width(type)) / 8;
    for (int64_t k = 0; k < depth_; k += most) {
      const std::byte* stored = form_at(group, 0, column, k);
      Tile tile{.rows = rows,
                .columns = columns_from(column),
                .taps = 1,
                .depth = std::min(most, depth_ - k),
                .a = left.data(),
                .a_offset = k,
                .b = piece,
                .out = sums,
                .out_stride = microkernels_.panel_width,
                .resumes = k > 0};
      tile.prefetch = stored + tile.depth * step;
      tile.prefetch_step = ceil_div(step, ceil_div(rows, kTileRows));
      if (how_.bits > 0) {
        microkernels_.dequantize(panel_at(group, column, k, tile.depth), piece);
      } else if (rows == 1 || type == DType::F32) {
        tile.b = reinterpret_cast<const float*>(stored);
        tile.b_type = type;
      } else {
        widen(microkernels_, stored, type, tile.depth * width, piece);
      }
      microkernels_.dense.run(tile);
    }
  }

  ir::Experts how_;
  const Microkernels& microkernels_;
  Operand x_, choices_, out_;
  int64_t depth_, count_, columns_;
  std::vector<RightSides> sides_;
  std::vector<const std::byte*> packed_;  // Null for a side that each Run must pack.
  std::vector<int64_t> matrix_bytes_;
  std::array<float, 16> factors_{};  // See Microkernels::multiply_quantized.
};

}  // namespace

BoundStep bind_routine(const ir::Experts& experts, const plan::RoutineCall& call,
                       const Binding& binding) {
  return BoundExperts(experts, call, binding);
}

std::vector<RightSides> constant_experts(const plan::RoutineCall& call, const Binding& binding) {
  const auto is_static = [](const plan::Operand& operand) {
    return operand.offset.is_static() && std::ranges::all_of(operand.shape, &ir::Size::is_static);
  };
  if (!std::holds_alternative<ir::Experts>(call.routine) ||
      !std::ranges::all_of(std::span(call.operands).subspan(ir::Experts::Weights), is_static)) {
    return {};
  }
  std::vector<RightSides> sides = expert_sides(call, binding);
  std::erase_if(sides,
                [&](const RightSides& side) { return !binding.plan.buffers[side.buffer].weight; });
  return sides;
}

}  // namespace strobe::cpu

// Matmuls with block-quantised weights. The codes are packed as if each word of them were a
// float, so that a vector holds the same word of neighbouring columns.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/rounding.h"
#include "cpu/candidates.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// With more rows than this it pays to dequantise each piece of a panel once, for the usual tiles.
constexpr int64_t kMaxVectors = 3;
// The depth of such a piece: with AVX2 it takes half of the first-level cache.
constexpr int64_t kPieceDepth = 256;
// The rows that share one piece.
constexpr int64_t kMaxPieceRows = 192;
// Of rounded rows, those whose sums wait in the first-level cache for their epilogue.
constexpr int64_t kStagedRows = 24;

// The codes, the scales and any zeros.
std::vector<RightSides> blocked_sides(const plan::MatMulCall& call, const Binding& binding) {
  const plan::Quantization& weights = call.quantized_weights();
  const auto side = [&](int buffer, int64_t words) {
    return RightSides{buffer, {0}, {0}, words, binding(call.columns), {1, words}};
  };
  const int64_t depth = binding(call.depth);
  std::vector sides{side(call.b.start.buffer, depth * bit_width(weights.codes) / 32)};
  for (const std::optional<plan::Access>& access : {weights.scale, weights.zero}) {
    if (!access) continue;
    sides.push_back(side(access->buffer, depth / weights.block));
    sides.back().type = binding.type_of(*access);
  }
  return sides;
}

// Scales that came from weights in bfloat16 are often that too. Their lower halves are then zero,
// and a tenth of all that a token has to read.
RightSides upper_halves(RightSides scales) {
  scales.starts = {1};
  scales.strides = {2 * scales.strides.row, 2 * scales.strides.column};
  scales.type = DType::BF16;
  scales.omits_zeros = true;
  return scales;
}

bool are_bfloat16(const RightSides& scales, const ir::Weight& weight) {
  if (scales.type != DType::F32 || weight.elements() != scales.depth * scales.columns) return false;
  const Block bytes = weight.bytes();
  return std::ranges::all_of(
      std::span(reinterpret_cast<const uint32_t*>(bytes.get()), weight.elements()),
      [](uint32_t bits) { return (bits & 0xFFFFU) == 0; });
}

class BoundQuantized {
 public:
  BoundQuantized(const plan::MatMulCall& call, const Binding& binding, bool rounds = false)
      : rounds_(rounds),
        microkernels_(binding.microkernels),
        x_(call.a.start, binding),
        epilogue_(call, call.a.start, call.out.start, binding),
        codes_(call.quantized_weights().codes),
        bits_(bit_width(codes_)),
        block_(call.quantized_weights().block),
        depth_(binding(call.depth)),
        columns_(binding(call.columns)),
        rows_(binding(call.rows)),
        panels_(ceil_div(columns_, microkernels_.panel_width)),
        sides_(blocked_sides(call, binding)) {
    if (const RightSides halves = upper_halves(sides_[1]); binding.packed(halves) != nullptr)
      sides_[1] = halves;
    if (sides_[1].type != DType::F32) binding.choices.count("half_scales");
    for (const RightSides& side : sides_) packed_.push_back(binding.packed(side));
    for (int i = 0; i < std::ssize(factors_); ++i) {
      factors_[i] = is_float(codes_) ? 1 : std::ldexp(1.0F, -(i * bits_ % 16));
    }
  }

  void operator()(const Launch& launch) const {
    const bool by_vectors = rows_ <= kMaxVectors;
    int64_t bytes =
        round_up(rounds_      ? rows_ * depth_ / ByteBlock::kSize * int64_t{sizeof(ByteBlock)}
                 : by_vectors ? 2 * rows_ * depth_ * kWordBytes
                              : 0,
                 kHostAlignment);
    std::array<int64_t, 3> places{};
    for (size_t i = 0; i < sides_.size(); ++i) {
      if (packed_[i] == nullptr)
        places[i] = std::exchange(bytes, bytes + packed_bytes(sides_[i], microkernels_));
    }
    std::byte* workspace = launch.workspace.reserve(bytes);
    Forms forms{};
    for (size_t i = 0; i < sides_.size(); ++i) {
      if (packed_[i] == nullptr) {
        pack(sides_[i], microkernels_, launch.buffers[sides_[i].buffer], workspace + places[i],
             launch.queue);
      }
      forms[i] = reinterpret_cast<const float*>(packed_[i] ? packed_[i] : workspace + places[i]);
    }
    if (rounds_) {
      multiply_bytes(launch, forms, reinterpret_cast<ByteBlock*>(workspace));
    } else if (by_vectors) {
      multiply_vectors(launch, forms, reinterpret_cast<float*>(workspace));
    } else {
      multiply_matrix(launch, forms);
    }
  }

 private:
  // The packed codes, scales and zeros.
  using Forms = std::array<const float*, 3>;

  QuantizedPanel panel_at(const Forms& forms, int64_t column, int64_t first, int64_t depth) const {
    const int64_t columns = std::min(microkernels_.panel_width, columns_ - column);
    const int64_t width = round_up(columns, microkernels_.lanes);
    const int64_t by_block = (column * depth_ + first * width) / block_;
    return {.bits = bits_,
            .columns = columns,
            .blocks = depth / block_,
            .block_words = block_ * bits_ / 32,
            .codes = forms[0] + (column * depth_ + first * width) * bits_ / 32,
            .scales =
                reinterpret_cast<const std::byte*>(forms[1]) + by_block * byte_size(sides_[1].type),
            .scale_type = sides_[1].type,
            .zeros = forms[2] != nullptr ? forms[2] + by_block : nullptr,
            .type = codes_,
            .levels = is_float4(codes_) ? levels_of(codes_).data() : nullptr,
            .first_field = starts_high(codes_) ? 1 : 0};
  }

  int64_t tasks() const { return task_count(rows_ * columns_ * depth_ / microkernels_.lanes); }

  void multiply_vectors(const Launch& launch, const Forms& forms, float* scaled) const {
    const float* x = x_.in(launch);
    const int64_t blocks = depth_ / block_;
    float* sums = scaled + rows_ * depth_;
    for (int64_t at = 0; at < rows_ * depth_; at += std::ssize(factors_)) {
      std::array<float, 16> part = factors_;  // A copy aliases nothing, so this vectorises.
      for (size_t i = 0; i < part.size(); ++i) part[i] *= x[at + i];
      std::ranges::copy(part, scaled + at);
    }
    std::fill_n(sums, rows_ * blocks, 0.0F);
    microkernels_.reduction(ir::ScalarOp::Add, DType::F32)(reinterpret_cast<const std::byte*>(x),
                                                           block_, rows_ * blocks, block_,
                                                           reinterpret_cast<std::byte*>(sums));
    const auto work = [&](int64_t first, int64_t end) {
      const int64_t width = (end - first) * microkernels_.panel_width;
      const int64_t column = first * microkernels_.panel_width;
      float* out = room_for_sums(rows_ * width);
      for (int64_t at = 0; at < width; at += microkernels_.panel_width) {
        const QuantizedPanel panel = panel_at(forms, column + at, 0, depth_);
        for (int64_t row = 0; row < rows_; ++row) {
          microkernels_.multiply_quantized(panel, scaled + row * depth_, sums + row * blocks,
                                           out + row * width + at);
        }
      }
      epilogue_.store(launch, results(0, rows_, column, width), out, width);
    };
    for_ranges(launch.queue, panels_, tasks(), work);
  }

  // Each tile of rows is rounded once, and lies as its microkernel reads it.
  void multiply_bytes(const Launch& launch, const Forms& forms, ByteBlock* rounded) const {
    const int64_t blocks = depth_ / ByteBlock::kSize;
    for_ranges(launch.queue, ceil_div(rows_, kTileRows), task_count(rows_ * depth_),
               [&](int64_t first, int64_t end) {
                 for (int64_t row = first * kTileRows; row < std::min(end * kTileRows, rows_);
                      ++row) {
                   const int64_t top = row - row % kTileRows;
                   microkernels_.round_to_bytes(x_.in(launch, row * depth_), blocks,
                                                rounded + top * blocks + row - top,
                                                std::min(kTileRows, rows_ - top));
                 }
               });
    const int64_t width = microkernels_.panel_width;
    for_each_unit(launch, [&](int64_t first_row, int64_t end_row, int64_t column) {
      const QuantizedPanel panel = panel_at(forms, column, 0, depth_);
      float* sums = room_for_sums(kStagedRows * width);
      for (int64_t top = first_row; top < end_row; top += kStagedRows) {
        const Results some = results(top, std::min(kStagedRows, end_row - top), column, width);
        epilogue_.prefetch(launch, some);
        for (int64_t row = 0; row < some.rows; row += kTileRows) {
          microkernels_.dots->multiply_nibbles(panel, rounded + (top + row) * blocks,
                                               std::min(kTileRows, some.rows - row),
                                               sums + row * width, width);
        }
        epilogue_.store(launch, some, sums, width);
      }
    });
  }

  Results results(int64_t row, int64_t rows, int64_t column, int64_t width) const {
    return {column, row * columns_ + column, columns_, rows, std::min(width, columns_ - column)};
  }

  void multiply_matrix(const Launch& launch, const Forms& forms) const {
    for_each_unit(launch, [&](int64_t first_row, int64_t end_row, int64_t column) {
      multiply_block(launch, forms, first_row, end_row, column);
    });
  }

  // A unit is a block of rows by one panel.
  template <typename Visit>
  void for_each_unit(const Launch& launch, const Visit& visit) const {
    const int64_t block_rows = round_up(ceil_div(rows_, ceil_div(rows_, kMaxPieceRows)), kTileRows);
    const auto work = [&](int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t row = unit / panels_ * block_rows;
        visit(row, std::min(row + block_rows, rows_), unit % panels_ * microkernels_.panel_width);
      }
    };
    for_ranges(launch.queue, ceil_div(rows_, block_rows) * panels_, tasks(), work);
  }

  void multiply_block(const Launch& launch, const Forms& forms, int64_t first_row, int64_t end_row,
                      int64_t column) const {
    thread_local Scratch scratch;
    const int64_t most = std::max(kPieceDepth, block_);
    auto* piece = reinterpret_cast<float*>(scratch.reserve(most * microkernels_.panel_width * 4));
    const int64_t width = microkernels_.panel_width;
    float* sums = room_for_sums((end_row - first_row) * width);
    std::array<const void*, kTileRows> rows{};
    for (int64_t k = 0; k < depth_; k += most) {
      const int64_t depth = std::min(most, depth_ - k);
      const QuantizedPanel panel = panel_at(forms, column, k, depth);
      microkernels_.dequantize(panel, piece);
      for (int64_t row = first_row; row < end_row; row += kTileRows) {
        const int64_t count = std::min(kTileRows, end_row - row);
        for (int64_t i = 0; i < count; ++i) rows[i] = x_.in(launch) + (row + i) * depth_;
        microkernels_.dense.run({.rows = count,
                                 .columns = panel.columns,
                                 .taps = 1,
                                 .depth = depth,
                                 .a = rows.data(),
                                 .a_offset = k,
                                 .b = piece,
                                 .prefetch = reinterpret_cast<const std::byte*>(piece),
                                 .out = sums + (row - first_row) * width,
                                 .out_stride = width,
                                 .resumes = k > 0});
      }
    }
    epilogue_.store(launch, results(first_row, end_row - first_row, column, width), sums, width);
  }

  bool rounds_;  // Whether the rows are rounded to bytes.
  const Microkernels& microkernels_;
  Place x_;
  BoundEpilogue epilogue_;
  DType codes_;
  int bits_;
  int64_t block_, depth_, columns_, rows_, panels_;
  std::vector<RightSides> sides_;
  std::vector<const std::byte*> packed_;  // Null for a side that each Run must pack.
  std::array<float, 16> factors_{};
};

std::vector<RightSides> constant_sides(const plan::MatMulCall& call, const Binding& binding) {
  std::vector<RightSides> sides = blocked_sides(call, binding);
  const ir::WeightPtr& scales = binding.plan.buffers[sides[1].buffer].weight;
  if (scales && are_bfloat16(sides[1], *scales)) sides[1] = upper_halves(sides[1]);
  std::erase_if(sides,
                [&](const RightSides& side) { return !binding.plan.buffers[side.buffer].weight; });
  return sides;
}

std::optional<double> estimate_nibbles(const plan::MatMulCall& call, const Binding&) {
  if (!call.quantized_weights().allows_bytes) return std::nullopt;
  return dense_cost(DType::I8);
}

}  // namespace

extern constexpr Candidate<plan::MatMulCall> kBlockedMatMul{
    {"blocked_matmul", runtime::kAlways<kDenseCost>, kConstructs<BoundQuantized>}, constant_sides};

extern constexpr Candidate<plan::MatMulCall> kNibbleMatMul{
    {"nibble_matmul", estimate_nibbles,
     [](const plan::MatMulCall& call, const Binding& binding) {
       return std::optional<BoundStep>(BoundQuantized(call, binding, true));
     }},
    constant_sides};

}  // namespace strobe::cpu

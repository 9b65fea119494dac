// Attention that never writes its scores out: a few rows at a time go over a run of keys, and their
// results so far are rescaled whenever a later run has a higher score.

#include <algorithm>
#include <array>
#include <cstring>

#include "base/rounding.h"
#include "cpu/attention/mask.h"
#include "cpu/candidates.h"
#include "cpu/gemm/gemv.h"
#include "cpu/threading/tasks.h"
#include "ir/limits.h"

namespace strobe::cpu {
namespace {

// The scores of these many rows and keys fit the first-level cache.
constexpr int64_t kScoreRows = 24;
constexpr int64_t kScoreKeys = 256;
// The rows that share the packing of a run's keys and values.
constexpr int64_t kMaxSharingRows = 384;
constexpr int64_t kMinSharingRows = 48;
// Fewer rows read the keys and values as they lie.
constexpr int64_t kMinPackingRows = 4;

// A batch of matrices with its sizes settled.
struct Matrices {
  Matrices() = default;
  Matrices(const plan::Matrix& matrix, const ir::Shape& batch, const Binding& binding)
      : place(matrix.start, binding),
        starts(offsets_of(batch, matrix.start.address, 0, binding.values)),
        strides{binding(matrix.row_stride), binding(matrix.column_stride)} {}

  // Null if there is no such operand.
  float* at(const Launch& launch, int64_t matrix, int64_t row, int64_t column) const {
    if (starts.empty()) return nullptr;
    return place.in(launch, starts[matrix] + row * strides.row + column * strides.column);
  }

  Place place;
  std::vector<int64_t> starts;
  Strides strides{};
};

class FusedAttention {
 public:
  FusedAttention(const plan::AttentionCall& call, const Binding& binding)
      : microkernels_(binding.microkernels),
        q_(call.q, call.batch, binding),
        k_(call.k, call.batch, binding),
        v_(call.v, call.batch, binding),
        out_(call.out, call.batch, binding),
        bias_(call.bias ? Matrices(*call.bias, call.batch, binding) : Matrices()),
        starts_(call.starts ? Matrices(*call.starts, call.batch, binding) : Matrices()),
        rows_(binding(call.rows)),
        keys_(binding(call.keys)),
        depth_(binding(call.depth)),
        value_depth_(binding(call.value_depth)),
        lowest_(binding(call.lowest.value_or(-ir::kMaxElements))),
        highest_(binding(call.highest.value_or(ir::kMaxElements))),
        how_(call),
        has_halves_(q_.place.type == DType::BF16),
        microkernel_(has_halves_ ? microkernels_.dots->bfloat16 : microkernels_.dense),
        run_keys_(round_up(even_piece(keys_, kScoreKeys), microkernels_.panel_width)) {
    if (has_halves_) binding.choices.count("bfloat16_attention");
    const int64_t matrices = std::ssize(out_.starts);
    tasks_ = task_count(matrices * (rows_ + 16) * (keys_ + 32) * (depth_ + value_depth_ + 24) /
                        microkernels_.lanes);
    const int64_t for_threads = ceil_div(std::min(tasks_, core_count()), matrices);
    blocks_ = std::max(ceil_div(rows_, kMaxSharingRows),
                       std::min(for_threads, ceil_div(rows_, kMinSharingRows)));
  }

  void operator()(const Launch& launch) const {
    for_ranges(launch.queue, std::ssize(out_.starts) * blocks_, tasks_,
               [&](int64_t first, int64_t end) {
                 for (int64_t unit = first; unit < end; ++unit) run_unit(launch, unit);
               });
  }

 private:
  int64_t score_stride() const { return run_keys_ + kBlock; }

  int64_t words_of(int64_t elements) const { return has_halves_ ? (elements + 1) / 2 : elements; }

  // Adds some rows' weights times a run of values to their results.
  void mix(const float* weights, const float* values, bool are_packed, int64_t run,
           Tile tile) const {
    if (!are_packed)
      return add_rows(values, weights, tile.rows, tile.depth, tile.out, tile.resumes);
    tile.b = values, tile.depth = words_of(tile.depth);
    multiply(weights, score_stride() * kWordBytes, value_depth_, words_of(run), tile);
  }

  // A unit is one block of rows of one matrix.
  void run_unit(const Launch& launch, int64_t unit) const {
    thread_local Scratch scratch;
    thread_local RightSides sides{.starts = {0}, .taps = {0}};
    const auto [matrix, block] = divide(unit, blocks_);
    const int64_t first = part_start(rows_, block, blocks_);
    const int64_t count = part_start(rows_, block + 1, blocks_) - first;
    const int64_t stride = score_stride();
    const int64_t width = round_up(value_depth_, kBlock);
    const int64_t floats =
        kScoreRows * stride + run_keys_ * (depth_ + width) + (has_halves_ ? count * width : 0);
    auto* scores = reinterpret_cast<float*>(scratch.reserve(floats * int64_t{sizeof(float)}));
    float* packed_keys = scores + kScoreRows * stride;
    float* packed_values = packed_keys + run_keys_ * depth_;
    float* const sums =
        has_halves_ ? packed_values + run_keys_ * width : out_.at(launch, matrix, first, 0);
    const int64_t sums_stride = has_halves_ ? width : out_.strides.row;
    sides.type = microkernel_.type, sides.packing = microkernel_.packing;
    const auto pack_part = [&](const float* from, Strides strides, int64_t rows, int64_t columns,
                               float* to) {
      sides.depth = rows, sides.columns = columns, sides.strides = strides;
      pack_matrix(sides, microkernels_, reinterpret_cast<const std::byte*>(from), 0,
                  reinterpret_cast<std::byte*>(to));
    };

    const auto weigh = has_halves_ ? microkernels_.dots->weigh_bfloat16 : microkernels_.weigh;
    const bool packs = has_halves_ || count >= kMinPackingRows;
    std::array<float, kMaxSharingRows> peaks;
    std::array<float, kMaxSharingRows> totals;
    std::array<float, kScoreRows> fading;
    std::fill_n(peaks.begin(), count, -kInfinity);
    std::fill_n(totals.begin(), count, 0.0F);
    int32_t start = 0;
    if (const float* given = starts_.at(launch, matrix, 0, 0))
      std::memcpy(&start, given, sizeof(start));
    const int64_t bias_stride = how_.counts_beyond ? 0 : bias_.strides.row;
    const auto beyond = [&](int64_t key) {
      return how_.counts_beyond ? bias_.at(launch, matrix, 1, key) : nullptr;
    };
    Mask mask(keys_, lowest_ + start, highest_ + start);
    if (!bias_.starts.empty() && bias_stride == 0)
      mask.read_bias(bias_.at(launch, matrix, 0, 0), beyond(0), how_.hidden);
    // Runs and panels begin where they would with no mask, so that one changes no sum's order.
    const int64_t panel = microkernels_.panel_width;
    const KeyRange all = mask.range(first, count);
    const int64_t first_key = all.first / panel * panel;
    for (int64_t key = first_key; key < all.end; key = round_up(key + 1, run_keys_)) {
      const int64_t run = std::min(round_up(key + 1, run_keys_), all.end) - key;
      const float* k = k_.at(launch, matrix, 0, key);
      const float* values = v_.at(launch, matrix, key, 0);
      if (packs) {
        pack_part(k, k_.strides, depth_, run, packed_keys);
        pack_part(values, v_.strides, run, value_depth_, packed_values);
        k = packed_keys, values = packed_values;
      }
      for (int64_t row = 0; row < count; row += kScoreRows) {
        const int64_t rows = std::min(kScoreRows, count - row);
        const int64_t end = std::clamp(mask.range(first + row, rows).end, first_key + 1, all.end);
        if (end <= key) continue;
        const int64_t keys = std::min(round_up(end - key, panel), run);
        score(q_.at(launch, matrix, first + row, 0), k, packs, scores, rows, keys);
        const int64_t diagonal = start + first + row - key;
        weigh({rows, keys, scores, stride, how_.softcap > 0 ? 1 : static_cast<float>(how_.scale),
               bias_.at(launch, matrix, how_.counts_beyond ? 0 : first + row, key), bias_stride,
               lowest_ + diagonal, highest_ + diagonal, beyond(key),
               how_.hidden ? &*how_.hidden : nullptr, &peaks[row], &totals[row], fading.data()});
        float* out = sums + row * sums_stride;
        const Patch so_far{reinterpret_cast<std::byte*>(out), {sums_stride, 1}};
        if (key > first_key) rescale(so_far, rows, fading.data(), so_far, DType::F32);
        mix(scores, values, packs, run,
            {.rows = rows,
             .depth = keys,
             .out = out,
             .out_stride = sums_stride,
             .resumes = key > first_key});
        if (key + keys < end) continue;
        normalise(so_far, rows, &totals[row], out_.at(launch, matrix, first + row, 0));
        if (launch.range != nullptr)
          launch.range->include(microkernels_, out, sums_stride, rows, value_depth_);
      }
    }
  }

  void score(const float* q, const float* k, bool is_packed, float* scores, int64_t rows,
             int64_t keys) const {
    const int64_t stride = score_stride();
    if (is_packed) {
      multiply(
          q, q_.strides.row * q_.place.element_bytes, keys, words_of(depth_),
          {.rows = rows, .depth = words_of(depth_), .b = k, .out = scores, .out_stride = stride});
    }
    for (int64_t i = 0; i < rows && !is_packed; ++i) {
      multiply_row(microkernels_, q + i * q_.strides.row, k, k_.strides, depth_, keys,
                   scores + i * stride);
    }
    if (how_.softcap > 0) cap(scores, stride, rows, keys);
  }

  void add_rows(const float* v, const float* weights, int64_t rows, int64_t keys, float* out,
                bool resumes) const {
    for (int64_t i = 0; i < rows; ++i) {
      float* sums = out + i * out_.strides.row;
      if (!resumes) std::fill_n(sums, value_depth_, 0.0F);
      microkernels_.add_rows(v, v_.strides.row, keys, value_depth_, weights + i * score_stride(),
                             sums);
    }
  }

  // Given a tile but for its left side and its columns, which may be several panels.
  void multiply(const void* left, int64_t stride_bytes, int64_t columns, int64_t packed_depth,
                Tile tile) const {
    std::array<const void*, kScoreRows> rows;
    for (int64_t i = 0; i < tile.rows; ++i)
      rows[i] = static_cast<const std::byte*>(left) + i * stride_bytes;
    tile.a = rows.data();
    tile.taps = 1;
    tile.prefetch = static_cast<const std::byte*>(left);
    for (;; columns -= microkernels_.panel_width) {
      tile.columns = std::min(columns, microkernels_.panel_width);
      microkernel_.run(tile);
      if (columns <= microkernels_.panel_width) break;
      tile.b += packed_depth * microkernels_.panel_width;
      tile.out += microkernels_.panel_width;
    }
  }

  void cap(float* scores, int64_t stride, int64_t rows, int64_t keys) const {
    using enum Link::Op;
    static constexpr std::array<Link, 7> kLinks{
        {{Load, 0}, {Mul, 1}, {Div, 2}, {Tanh}, {Mul, 2}, {Store, 0}, {End}}};
    std::array numbers{static_cast<float>(how_.scale), how_.softcap};
    const std::array<Patch, 3> patches{{{reinterpret_cast<std::byte*>(scores), {stride, 1}},
                                        {reinterpret_cast<std::byte*>(numbers.data()), {0, 0}},
                                        {reinterpret_cast<std::byte*>(&numbers[1]), {0, 0}}}};
    microkernels_.run_pipeline(kLinks.data(), patches.data(), rows, keys);
  }

  // Only an empty row's total is under 1.
  void normalise(const Patch& sums, int64_t rows, float* totals, float* out) const {
    using enum ir::Attention::NanRows;
    for (int64_t i = 0; i < rows; ++i) {
      if (how_.nan_rows == Zeroed && !(totals[i] > 0)) {
        std::fill_n(reinterpret_cast<float*>(sums.data) + i * sums.strides.row, value_depth_, 0.0F);
        totals[i] = 1;
      }
      totals[i] = 1 / std::max(totals[i], how_.nan_rows == Kept ? 0.0F : 1.0F);
    }
    rescale(sums, rows, totals, {reinterpret_cast<std::byte*>(out), {out_.strides.row, 1}},
            out_.place.type);
  }

  void rescale(const Patch& sums, int64_t rows, float* factors, const Patch& to, DType type) const {
    using enum Link::Op;
    const std::array<Link, 4> links{
        {{Load, 0}, {Mul, 1}, {type == DType::F32 ? Store : Narrow, 2, 0, type}, {End}}};
    const std::array<Patch, 3> patches{{sums, {reinterpret_cast<std::byte*>(factors), {1, 0}}, to}};
    microkernels_.run_pipeline(links.data(), patches.data(), rows, value_depth_);
  }

  const Microkernels& microkernels_;
  Matrices q_, k_, v_, out_, bias_, starts_;
  int64_t rows_, keys_, depth_, value_depth_;
  int64_t lowest_, highest_;
  const ir::Attention& how_;
  // Whether all but the bias is bfloat16. Scores and sums are floats even so.
  bool has_halves_;
  const GemmMicrokernel& microkernel_;
  int64_t run_keys_;
  int64_t tasks_ = 0, blocks_ = 0;
};

}  // namespace

extern constexpr Candidate<plan::AttentionCall> kTiledAttention{
    {"tiled_attention", runtime::kAlways<kDenseCost>, kConstructs<FusedAttention>}};

}  // namespace strobe::cpu

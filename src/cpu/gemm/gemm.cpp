#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include "base/rounding.h"
#include "cpu/elementwise/casts.h"
#include "cpu/gemm/zero_points.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// The part of a panel that all the rows of a block pass over before the next is touched. From 32
// to 256 KiB, MiniLM and ResNet-50 ran equally fast.
constexpr int64_t kSliceBytes = 64 << 10;
// A block's rows are read again for each panel, so they should stay in the second-level cache,
// beside a slice and the next.
int64_t block_bytes() { return second_level_cache_bytes() - 2 * kSliceBytes; }
constexpr int64_t kMaxBlockRows = 192;
// Fetching a panel from main memory takes as long as multiplying this many rows by it.
constexpr int64_t kRowsPerFetch = 48;
// Right sides up to this size stay in the cache from block to block. Blocks can then be short,
// which reads the rows and writes the results nearly in order.
constexpr int64_t kSmallRightBytes = 96 << 10;
constexpr int64_t kShortBlockBytes = 24 << 10;
// The rest of an epilogue waits for whole rows, or for so many results: a long run is the fastest,
// and these are still in the second-level cache.
constexpr int64_t kFinishedFloats = 16 << 10;
// Sums that are not stored directly are finished so many at a time, from the first-level cache.
constexpr int64_t kStagedSums = 1536;
// That is worth more than slicing, unless a panel is larger than this.
constexpr int64_t kStagedSliceBytes = 256 << 10;

// Some rows of one matrix.
struct RowBlock {
  int64_t matrix, first, rows;
};

// Memory that will be needed soon, which tiles ask for bit by bit.
struct Lookahead {
  const std::byte* next;
  int64_t step;

  void give_to(Tile& tile) {
    tile.prefetch = next, tile.prefetch_step = step;
    next += (tile.rows + kTileRows - 1) / kTileRows * tile.taps * tile.depth * step;
  }
};

class BoundGemm {
 public:
  BoundGemm(Gemm gemm, const plan::Contraction& call, const Binding& binding)
      : gemm_(std::move(gemm)),
        microkernels_(binding.microkernels),
        packed_(binding.packed(gemm_.right)),
        epilogue_(call, {gemm_.left_buffer}, gemm_.out, binding),
        zeros_(call, gemm_.microkernel.type, binding),
        panels_(ceil_div(gemm_.right.columns, microkernels_.panel_width)),
        matrix_bytes_(packed_matrix_bytes(gemm_.right, microkernels_)),
        panels_bytes_(packed_panels_bytes(gemm_.right, microkernels_)),
        column_bytes_(packed_column_bytes(gemm_.right)),
        run_bytes_(gemm_.depth * byte_size(gemm_.microkernel.type)),
        words_(ceil_div(run_bytes_, kWordBytes)),
        weight_bytes_(column_bytes_ / (gemm_.taps * words_)),
        left_bytes_(binding(binding.plan.buffers[gemm_.left_buffer].elements) *
                    byte_size(gemm_.microkernel.type)),
        is_direct_(epilogue_.is_direct() && gemm_.microkernel.type == DType::F32) {
    if (!gemm_.exact) epilogue_.allow_folding_step();
    choose_blocking();
    choose_lookahead(binding.plan.buffers[gemm_.left_buffer]);
    if (zeros_.has_right()) make_ones();
    if (weight_bytes_ < kWordBytes) binding.choices.count("half_weights");
  }

  void operator()(const Launch& launch) const {
    const std::byte* packed = packed_;
    if (packed == nullptr && std::ssize(gemm_.right.starts) >= 2 * core_count()) {
      return pack_and_run_each_matrix(launch);
    }
    if (packed == nullptr) {
      std::byte* workspace = launch.workspace.reserve(packed_bytes(gemm_.right, microkernels_));
      pack(gemm_.right, microkernels_, launch.buffers[gemm_.right.buffer], workspace, launch.queue);
      packed = workspace;
    }
    const auto work = [&](int64_t first, int64_t end) {
      run_units(launch, packed, gemm_.right.starts.size() == 1 ? 0 : matrix_bytes_, first, end);
    };
    for_ranges(launch.queue, std::ssize(gemm_.out_starts) * blocks_ * panels_, tasks_, work);
  }

  void run_rows(const Launch& launch, int64_t first, int64_t end) const {
    const int64_t step = round_up(even_piece(end - first, block_rows_), gemm_.microkernel.rows);
    for (int64_t matrix = 0; matrix < std::ssize(gemm_.out_starts); ++matrix) {
      for (int64_t row = first; row < end; row += step) {
        run_block(launch, packed_ + matrix * matrix_bytes_,
                  {matrix, row, std::min(step, end - row)}, 0, panels_);
      }
    }
  }

 private:
  // A matrix that its own thread packs is still in that thread's cache when it is needed.
  void pack_and_run_each_matrix(const Launch& launch) const {
    for_ranges(launch.queue, std::ssize(gemm_.out_starts), tasks_, [&](int64_t first, int64_t end) {
      thread_local Scratch scratch;
      std::byte* packed = scratch.reserve(matrix_bytes_);
      for (int64_t matrix = first; matrix < end; ++matrix) {
        pack_matrix(gemm_.right, microkernels_, launch.buffers[gemm_.right.buffer], matrix, packed);
        run_units(launch, packed, 0, matrix * blocks_ * panels_, (matrix + 1) * blocks_ * panels_);
      }
    });
  }

  void choose_blocking() {
    const Gemm& p = gemm_;
    const int64_t matrices = std::ssize(p.out_starts);
    const int64_t slice = (p.microkernel.type == DType::F32 ? kSliceBytes : kStagedSliceBytes) /
                          (p.microkernel.columns * kWordBytes);
    const bool slices = p.microkernel.packing != Packing::Columns;
    slice_words_ = slices ? even_piece(words_, slice) : words_;
    slice_taps_ = slices ? even_piece(p.taps, std::max<int64_t>(slice / words_, 1)) : p.taps;

    // About a cycle for each vector of multiply-adds, and several for each that is moved.
    const int64_t row_words = p.right.columns + (p.group_columns != 0 ? p.right.columns : words_);
    const int64_t row_cycles = 8 * row_words + epilogue_.cycles() * p.right.columns;
    tasks_ = task_count(matrices *
                        ((p.rows + 4) * (matrix_bytes_ / weight_bytes_) + p.rows * row_cycles) /
                        microkernels_.lanes);
    // Halves are widened for each block, so those are long.
    streams_right_ = matrix_bytes_ > kSmallRightBytes || weight_bytes_ < kWordBytes;
    int64_t blocks = 1;
    if (streams_right_) {
      block_rows_ =
          std::clamp(block_bytes() / (words_ * kWordBytes), 2 * kRowsPerFetch + 24, kMaxBlockRows);
      blocks = ceil_div(p.rows, block_rows_);
      // Threads that share out the rows find them in their own caches, and leave the results there.
      if (p.rows >= 2 * kRowsPerFetch) blocks = round_up(blocks, 2);
      blocks = std::max(blocks, ceil_div(std::min(tasks_, core_count()), matrices * panels_));
    } else {
      const int64_t fewest = (is_direct_ ? 2 : 8) * p.microkernel.rows;
      block_rows_ = std::clamp(kShortBlockBytes / (row_words * kWordBytes), fewest, kMaxBlockRows);
      blocks = ceil_div(p.rows, block_rows_);
      blocks = std::max(blocks, ceil_div(std::min(tasks_, core_count()), matrices));
    }
    row_tiles_ = ceil_div(p.rows, gemm_.microkernel.rows);
    blocks_ = std::min(blocks, row_tiles_);
  }

  // A right side that many blocks use stays in the cache. It is their rows that come from afar.
  void choose_lookahead(const plan::Buffer& left) {
    fetches_left_ = gemm_.out_starts.size() == 1 && blocks_ >= 4 * core_count() &&
                    matrix_bytes_ <= second_level_cache_bytes() / 2 &&
                    comes_from_afar(left, left_bytes_);
    left_step_ =
        std::min(ceil_div(left_bytes_ / gemm_.rows * kTileRows, gemm_.taps * words_ * panels_),
                 kHostAlignment);
  }

  // A panel of one vector, whose product with a row is that row's sum.
  void make_ones() {
    const int64_t vector_bytes = microkernels_.lanes * kWordBytes;
    ones_ = allocate_host(gemm_.taps * words_ * vector_bytes);
    for (int64_t tap = 0; tap < gemm_.taps; ++tap) {
      for (int64_t k = 0; k < run_bytes_; ++k)
        ones_.get()[(tap * words_ + k / kWordBytes) * vector_bytes + k % kWordBytes] = std::byte{1};
    }
  }

  // A unit is one block of rows by one panel. Neighbouring units share their rows.
  void run_units(const Launch& launch, const std::byte* packed, int64_t matrix_stride,
                 int64_t first, int64_t end) const {
    auto [line, panel] = divide(first, panels_);
    for (int64_t unit = first; unit < end; unit += panels_ - panel, ++line, panel = 0) {
      const auto [matrix, block] = divide(line, blocks_);
      const int64_t row = part_start(row_tiles_, block, blocks_) * gemm_.microkernel.rows;
      const int64_t next = part_start(row_tiles_, block + 1, blocks_) * gemm_.microkernel.rows;
      run_block(launch, packed + matrix * matrix_stride,
                {matrix, row, std::min(next, gemm_.rows) - row}, panel,
                std::min(panels_, panel + end - unit));
    }
  }

  void run_block(const Launch& launch, const std::byte* right, const RowBlock& block,
                 int64_t first_panel, int64_t end_panel) const {
    Tile tile{.rows = block.rows,
              .a = find_rows(launch, block),
              .a_tap_stride = block.rows,
              .fetches_results = epilogue_.is_far(),
              .group_columns = gemm_.group_columns,
              .flips = zeros_.flips()};
    const int32_t* row_sums = ones_ ? sum_rows(tile) : nullptr;
    const int64_t channel = block.matrix * gemm_.channel_step;
    const int64_t start = gemm_.out_starts[block.matrix] + block.first * gemm_.out_stride;
    const auto results = [&](int64_t column, int64_t columns) {
      return Results{channel + column, start + column, gemm_.out_stride, block.rows, columns};
    };
    const auto zeros_from = [&](int64_t column) {
      ZeroPoints zeros = zeros_.from(launch, channel + column);
      if (matrix_bytes_ > panels_bytes_)
        zeros.column_sums = reinterpret_cast<const int32_t*>(right + panels_bytes_) + column;
      zeros.row_sums = row_sums;
      zeros.depth = static_cast<int32_t>(gemm_.taps * gemm_.depth);
      return zeros;
    };
    if (block.rows == 1 && byte_size(gemm_.microkernel.type) == 1 && gemm_.group_columns == 0) {
      const int64_t column = first_panel * microkernels_.panel_width;
      const int64_t end = std::min(end_panel * microkernels_.panel_width, gemm_.right.columns);
      return run_byte_row(launch, tile, right + column * column_bytes_,
                          results(column, end - column), zeros_from(column));
    }
    Lookahead ahead{right, 0};
    if (fetches_left_) {
      const int64_t row_bytes = divide(left_bytes_, gemm_.rows).quotient;
      const int64_t start = (block.first + block.rows) * row_bytes + gemm_.left_reach;
      ahead = {launch.buffers[gemm_.left_buffer] + start +
                   divide(first_panel * block.rows * row_bytes, panels_).quotient,
               left_step_};
    }
    int64_t done = first_panel * microkernels_.panel_width;
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      const int64_t column = panel * microkernels_.panel_width;
      tile.columns = std::min(microkernels_.panel_width, gemm_.right.columns - column);
      if (gemm_.group_columns != 0)
        tile.a_offset = divide(column, gemm_.group_columns).quotient * words_;
      const std::byte* weights = right + column * column_bytes_;
      if (streams_right_ && !fetches_left_) {
        // Weights come from main memory. While the rows pass over one slice they fetch the next.
        const int64_t width_bytes = width_of(tile) * weight_bytes_;
        ahead = {weights + slice_taps_ * slice_words_ * width_bytes,
                 prefetch_step(width_bytes, block.rows)};
      }
      if (!is_direct_) {
        run_staged(launch, tile, weights, results(column, tile.columns), zeros_from(column), ahead);
        continue;
      }
      tile.out = epilogue_.out(launch, start + column);
      tile.out_stride = gemm_.out_stride;
      tile.head = epilogue_.head(launch, channel + column, start + column);
      run_slices(tile, weights, ahead);
      const int64_t ready = column + tile.columns - done;
      if (block.rows * ready < kFinishedFloats && panel + 1 < end_panel) continue;
      epilogue_.finish(launch, results(done, ready));
      done += ready;
    }
  }

  const void* const* find_rows(const Launch& launch, const RowBlock& block) const {
    thread_local std::vector<const void*> room;
    std::vector<const void*>& table = room;
    const int64_t count = block.rows * gemm_.taps;
    if (std::ssize(table) < count) table.resize(count);
    gemm_.left(launch, block.matrix, block.first, block.rows, table.data());
    if (run_bytes_ % kWordBytes != 0) keep_inside(launch, std::span(table).first(count));
    return table.data();
  }

  // A run of bytes is read to the end of its last word, where the weights are zero. One that would
  // so leave its buffer is read from a copy.
  void keep_inside(const Launch& launch, std::span<const void*> table) const {
    thread_local Scratch scratch;
    const int64_t whole = words_ * kWordBytes;
    const auto end = reinterpret_cast<uintptr_t>(launch.buffers[gemm_.left_buffer]) + left_bytes_;
    for (const void*& row : table) {
      const uintptr_t left = end - reinterpret_cast<uintptr_t>(row);
      if (left >= whole || left < run_bytes_) continue;
      row = std::memcpy(scratch.reserve(kWordBytes * whole) + (whole - left) * whole, row,
                        run_bytes_);
    }
  }

  const int32_t* sum_rows(Tile tile) const {
    thread_local Scratch scratch;
    tile.columns = tile.out_stride = microkernels_.lanes;
    tile.taps = gemm_.taps, tile.depth = words_;
    tile.b = reinterpret_cast<const float*>(tile.prefetch = ones_.get());
    tile.out = reinterpret_cast<float*>(scratch.reserve(tile.rows * tile.columns * kWordBytes));
    gemm_.microkernel.run(tile);
    return reinterpret_cast<const int32_t*>(tile.out);
  }

  int64_t width_of(const Tile& tile) const {
    return (tile.columns + microkernels_.lanes - 1) & -microkernels_.lanes;
  }

  // Finishing one row of a panel takes half as long as summing it, so all are finished together.
  void run_byte_row(const Launch& launch, Tile tile, const std::byte* weights,
                    const Results& results, const ZeroPoints& zeros) const {
    const int64_t panel = microkernels_.panel_width;
    const int64_t width = round_up(results.columns, panel);
    float* const sums = room_for_sums(width);
    tile.taps = gemm_.taps, tile.depth = words_;
    tile.out_stride = width;
    tile.prefetch_step = panel * kWordBytes;
    for (int64_t column = 0; column < results.columns; column += panel) {
      tile.columns = std::min(panel, results.columns - column);
      tile.b = reinterpret_cast<const float*>(weights + column * column_bytes_);
      tile.prefetch = weights + (column + panel) * column_bytes_;
      tile.out = sums + column;
      gemm_.microkernel.run(tile);
    }
    microkernels_.finish(epilogue_.head_job(launch, results, sums, width, zeros));
    epilogue_.follow_head(launch, results, sums, width);
  }

  void run_staged(const Launch& launch, Tile tile, const std::byte* weights, Results results,
                  ZeroPoints zeros, Lookahead& ahead) const {
    const int64_t rows = tile.rows;
    const int64_t width = width_of(tile);
    const bool is_whole =
        slice_words_ == words_ && slice_taps_ == gemm_.taps && weight_bytes_ == kWordBytes;
    const bool finishes =
        is_whole && gemm_.microkernel.type == DType::BF16 && !epilogue_.quantizes();
    const bool keeps_sums = !finishes || epilogue_.has_rest();
    const int64_t step =
        is_whole && keeps_sums ? divide(kStagedSums / 12, width).quotient * 12 : rows;
    tile.out = room_for_sums(step * width);
    tile.out_stride = width;
    for (int64_t row = 0; row < rows; row += step) {
      results.rows = tile.rows = std::min(step, rows - row);
      const Finish job = epilogue_.head_job(launch, results, tile.out, width, zeros);
      tile.finish = finishes ? &job : nullptr;
      if (keeps_sums) epilogue_.prefetch(launch, results);
      run_slices(tile, weights, ahead);
      if (!finishes) microkernels_.finish(job);
      epilogue_.follow_head(launch, results, tile.out, width);
      tile.a += step;
      results.offset += step * results.row_stride;
      if (zeros.row_sums != nullptr) zeros.row_sums += step * microkernels_.lanes;
    }
  }

  // Given all but the depth, of which it does the whole.
  void run_slices(Tile tile, const std::byte* weights, Lookahead& ahead) const {
    const int64_t width =
        gemm_.microkernel.packing == Packing::Columns ? tile.columns : width_of(tile);
    const void* const* const table = tile.a;
    const int64_t offset = tile.a_offset;
    for (int64_t tap = 0; tap < gemm_.taps; tap += slice_taps_) {
      for (int64_t k = 0; k < words_; k += slice_words_) {
        tile.taps = std::min(slice_taps_, gemm_.taps - tap);
        tile.depth = std::min(slice_words_, words_ - k);
        tile.a = table + tap * tile.a_tap_stride;
        tile.a_offset = offset + k;
        tile.resumes = tap > 0 || k > 0;
        tile.finishes = tap + tile.taps == gemm_.taps && k + tile.depth == words_;
        const int64_t count = tile.taps * tile.depth * width;
        ahead.give_to(tile);
        tile.b = reinterpret_cast<const float*>(weights);
        if (weight_bytes_ < kWordBytes) take_halves(tile, count);
        gemm_.microkernel.run(tile);
        weights += count * weight_bytes_;
      }
    }
  }

  // One row widens them as it goes. More share a slice of floats.
  void take_halves(Tile& tile, int64_t count) const {
    thread_local Scratch scratch;
    if (tile.rows == 1 && gemm_.microkernel.packing == Packing::Panels) {
      tile.b_type = gemm_.right.type;
      return;
    }
    auto* floats = reinterpret_cast<float*>(scratch.reserve(count * kWordBytes));
    widen(microkernels_, reinterpret_cast<const std::byte*>(tile.b), gemm_.right.type, count,
          floats);
    tile.b = floats;
  }

  Gemm gemm_;
  const Microkernels& microkernels_;
  // Null unless the right side is a weight; it is then packed in each Run.
  const std::byte* packed_;
  BoundEpilogue epilogue_;
  BoundZeroPoints zeros_;
  Block ones_;
  int64_t panels_, matrix_bytes_, panels_bytes_, column_bytes_;
  int64_t run_bytes_, words_;  // Of one tap of a row.
  int64_t weight_bytes_;       // For each of those words.
  int64_t left_bytes_, left_step_ = 0;
  bool is_direct_, streams_right_ = false, fetches_left_ = false;
  int64_t tasks_ = 0, row_tiles_ = 0, blocks_ = 0, block_rows_ = 0;
  int64_t slice_taps_ = 0, slice_words_ = 0;
};

}  // namespace

BoundStep bind_gemm(Gemm gemm, const plan::Contraction& call, const Binding& binding) {
  return BoundGemm(std::move(gemm), call, binding);
}

BoundLines bind_gemm_lines(Gemm gemm, int64_t line_rows, const plan::Contraction& call,
                           const Binding& binding) {
  return [bound = BoundGemm(std::move(gemm), call, binding), line_rows](
             const Launch& launch, int64_t first, int64_t end) {
    bound.run_rows(launch, first * line_rows, end * line_rows);
  };
}

}  // namespace strobe::cpu

#include "cpu/gemm/gemm.h"

#include <algorithm>

#include "base/rounding.h"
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

class BoundGemm {
 public:
  BoundGemm(Gemm gemm, const plan::Epilogue& epilogue, const Binding& binding)
      : gemm_(std::move(gemm)),
        microkernels_(binding.microkernels),
        packed_(binding.packed(gemm_.right)),
        out_(gemm_.out, binding),
        epilogue_(epilogue, gemm_.out, binding),
        panels_(ceil_div(gemm_.right.columns, microkernels_.panel_width)),
        matrix_floats_(packed_matrix_floats(gemm_.right, microkernels_)) {
    choose_blocking();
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
      run_units(launch, packed, gemm_.right.starts.size() == 1 ? 0 : matrix_floats_, first, end);
    };
    for_ranges(launch.queue, std::ssize(gemm_.out_starts) * blocks_ * panels_, tasks_, work);
  }

 private:
  // A matrix that its own thread packs is still in that thread's cache when it is needed.
  void pack_and_run_each_matrix(const Launch& launch) const {
    for_ranges(launch.queue, std::ssize(gemm_.out_starts), tasks_, [&](int64_t first, int64_t end) {
      thread_local Scratch scratch;
      std::byte* packed = scratch.reserve(matrix_floats_ * int64_t{sizeof(float)});
      for (int64_t matrix = first; matrix < end; ++matrix) {
        pack_matrix(gemm_.right, microkernels_, launch.buffers[gemm_.right.buffer], matrix, packed);
        run_units(launch, packed, 0, matrix * blocks_ * panels_, (matrix + 1) * blocks_ * panels_);
      }
    });
  }

  void choose_blocking() {
    const int64_t element_bytes = byte_size(gemm_.microkernel.type);
    const Gemm& p = gemm_;
    const int64_t matrices = std::ssize(p.out_starts);
    const int64_t slice = kSliceBytes / (gemm_.microkernel.columns * element_bytes);
    slice_depth_ = even_piece(p.depth, slice);
    slice_taps_ = even_piece(p.taps, std::max<int64_t>(slice / p.depth, 1));

    // About a cycle for each vector of multiply-adds, and several for each that is moved.
    const int64_t row_floats = p.right.columns + (p.group_columns != 0 ? p.right.columns : p.depth);
    const int64_t row_cycles = 8 * row_floats + epilogue_.cycles() * p.right.columns;
    tasks_ = task_count(matrices * ((p.rows + 4) * matrix_floats_ + p.rows * row_cycles) /
                        microkernels_.lanes);
    streams_right_ = matrix_floats_ * element_bytes > kSmallRightBytes;
    int64_t blocks = 1;
    if (streams_right_) {
      blocks = ceil_div(p.rows, std::clamp(block_bytes() / (p.depth * element_bytes),
                                           2 * kRowsPerFetch + 24, kMaxBlockRows));
      // Threads that share out the rows find them in their own caches, and leave the results there.
      if (p.rows >= 2 * kRowsPerFetch) blocks = round_up(blocks, 2);
      blocks = std::max(blocks, ceil_div(std::min(tasks_, core_count()), matrices * panels_));
    } else {
      blocks = ceil_div(p.rows, std::clamp(kShortBlockBytes / (row_floats * element_bytes),
                                           2 * gemm_.microkernel.rows, kMaxBlockRows));
      blocks = std::max(blocks, ceil_div(std::min(tasks_, core_count()), matrices));
    }
    row_tiles_ = ceil_div(p.rows, gemm_.microkernel.rows);
    blocks_ = std::min(blocks, row_tiles_);
  }

  // A unit is one block of rows by one panel. Neighbouring units share their rows.
  void run_units(const Launch& launch, const std::byte* packed, int64_t matrix_stride,
                 int64_t first, int64_t end) const {
    thread_local std::vector<const float*> room;
    std::vector<const float*>& table = room;
    auto [line, panel] = divide(first, panels_);
    for (int64_t unit = first; unit < end; ++line, panel = 0) {
      const auto [matrix, block] = divide(line, blocks_);
      const int64_t row = part_start(row_tiles_, block, blocks_) * gemm_.microkernel.rows;
      const int64_t rows =
          std::min(part_start(row_tiles_, block + 1, blocks_) * gemm_.microkernel.rows,
                   gemm_.rows) -
          row;
      if (std::ssize(table) < rows * gemm_.taps) table.resize(rows * gemm_.taps);
      gemm_.left(launch, matrix, row, rows, table.data());
      const float* right = reinterpret_cast<const float*>(packed) + matrix * matrix_stride;
      const int64_t channel = matrix * gemm_.channel_step;
      const int64_t start = gemm_.out_starts[matrix] + row * gemm_.out_stride;
      int64_t done = panel * microkernels_.panel_width;
      for (; panel < panels_ && unit < end; ++panel, ++unit) {
        const int64_t column = panel * microkernels_.panel_width;
        const int64_t out = start + column;
        run_block({.rows = rows,
                   .columns = std::min(microkernels_.panel_width, gemm_.right.columns - column),
                   .a = table.data(),
                   .a_tap_stride = rows,
                   .a_offset = gemm_.group_columns == 0
                                   ? 0
                                   : divide(column, gemm_.group_columns).quotient * gemm_.depth,
                   .b = right + column * gemm_.taps * gemm_.depth,
                   .out = out_.in(launch, out),
                   .out_stride = gemm_.out_stride,
                   .head = epilogue_.head(launch, channel + column, out),
                   .group_columns = gemm_.group_columns});
        const int64_t ready =
            std::min(column + microkernels_.panel_width, gemm_.right.columns) - done;
        if (rows * ready < kFinishedFloats && panel + 1 < panels_ && unit + 1 < end) continue;
        epilogue_.finish(launch, channel + done, start + done, gemm_.out_stride, rows, ready);
        done += ready;
      }
    }
  }

  // Given all but the depth, of which it does the whole.
  void run_block(Tile tile) const {
    if (gemm_.microkernel.packing == Packing::Columns) {
      tile.taps = gemm_.taps, tile.depth = gemm_.depth;
      return gemm_.microkernel.run(tile);
    }
    const int64_t width = (tile.columns + microkernels_.lanes - 1) & -microkernels_.lanes;
    const float* const* const table = tile.a;
    const int64_t offset = tile.a_offset;
    if (streams_right_) tile.prefetch_step = prefetch_step(width, tile.rows);
    for (int64_t tap = 0; tap < gemm_.taps; tap += slice_taps_) {
      for (int64_t k = 0; k < gemm_.depth; k += slice_depth_) {
        tile.taps = std::min(slice_taps_, gemm_.taps - tap);
        tile.depth = std::min(slice_depth_, gemm_.depth - k);
        tile.a = table + tap * tile.a_tap_stride;
        tile.a_offset = offset + k;
        tile.resumes = tap > 0 || k > 0;
        tile.finishes = tap + tile.taps == gemm_.taps && k + tile.depth == gemm_.depth;
        const float* next = tile.b + tile.taps * tile.depth * width;
        // Weights come from main memory. While the rows pass over one slice they fetch the next.
        tile.prefetch = reinterpret_cast<const std::byte*>(streams_right_ ? next : tile.b);
        gemm_.microkernel.run(tile);
        tile.b = next;
      }
    }
  }

  Gemm gemm_;
  const Microkernels& microkernels_;
  // Null unless the right side is a weight; it is then packed in each Run.
  const std::byte* packed_;
  Place out_;
  BoundEpilogue epilogue_;
  int64_t panels_, matrix_floats_;
  bool streams_right_ = false;
  int64_t tasks_ = 0, row_tiles_ = 0, blocks_ = 0, slice_taps_ = 0, slice_depth_ = 0;
};

}  // namespace

BoundStep bind_gemm(Gemm gemm, const plan::Epilogue& epilogue, const Binding& binding) {
  return BoundGemm(std::move(gemm), epilogue, binding);
}

}  // namespace strobe::cpu

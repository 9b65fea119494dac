#pragma once

#include <array>
#include <string>
#include <vector>

#include "cpu/elementwise/linear.h"
#include "plan/fusion/traversals.h"

// A kernel as the CPU runs it: each operation in turn over a tile, a rectangle of two axes that is
// small enough for all of the operations' results to stay in the first-level cache.
namespace strobe::cpu {

struct Operation {
  enum class Kind : uint8_t { Load, Gather, Literal, Iota, Choose, Map, Check, Reduction, Store };
  Kind kind;
  std::vector<int> operands;
  DType type;
  int64_t element_bytes;
  ir::ScalarOp op{};  // Of a map or a reduction.
  // Whether a pipeline computes it. A comparison's results are then floats.
  bool is_piped = false;
  // Whether it has one value for all of the tile's reduced axis, and so a single column or row.
  bool narrow = false;
  // A bit for each axis along which its value changes.
  uint64_t axes = 0;
  // Where in a thread's scratch its result goes, and where a broadcast one is written out.
  int64_t result_at = 0, spare_at = 0;
  int64_t partial_at = 0;  // Of a reduction, in the totals of a share.
  // Of a sum of floats over several tiles: where in the scratch its earlier terms are, as doubles.
  int64_t carry_at = ir::kAbsent;

  int buffer = ir::kAbsent;
  int64_t buffer_elements = 0;
  Linear address;
  std::vector<Limit> limits;
  struct Lookup {
    int64_t stride, extent;
  };
  std::vector<Lookup> lookups;
  int64_t low = 0, high = 0;  // Of a check.
  std::string blame;

  CopyMicrokernel copy = nullptr;
  MapMicrokernel map = nullptr;
  ReduceMicrokernel reduction = nullptr;
  // One block of a literal, or of a reduction's starting value.
  std::array<std::byte, kBlock * sizeof(int64_t)> block{};

  bool varies_along(int axis) const { return (axes >> axis & 1) != 0; }
};

// Maps of floats, and stores of their results, that run together. The links' patches are the
// results of these operations in this order.
struct Pipeline {
  std::vector<int> inputs;
  std::vector<int> kept;  // The members that something reads from the scratch.
  std::vector<int> stores;
  std::vector<Link> links;
};

struct TiledKernel {
  // Which side of a tile, if any, is a reduced axis. With none, a reduction combines whole tiles.
  enum class Reduced : uint8_t { Neither, Rows, Columns };

  // The kernel's extents, then an axis of 1 for a tile that has no rows or columns to use.
  std::vector<int64_t> extents;
  int parallel_rank;
  int row_axis, column_axis;
  Reduced reduced = Reduced::Neither;
  // How far each axis advances from one tile to the next, and into how many tiles that cuts it.
  std::vector<int64_t> steps, counts;

  std::vector<Operation> operations;
  std::vector<Pipeline> pipelines;
  // They list operations, and each pipeline as the complement of its index.
  std::vector<plan::Traversal> traversals;
  int64_t scratch_bytes = 0;
  int64_t parallel_tiles = 1, reduced_tiles = 1;
  // Where there is one parallel tile, threads may take shares of the reduced tiles instead.
  int64_t shares = 1, share_bytes = 0;
  int64_t cycles = 0;  // An estimate for the whole kernel.

  // A pipeline goes over shorter rows as one run, after writing out what is not dense.
  bool has_short_rows() const { return steps[column_axis] < kBlock / 2; }
};

TiledKernel tile_kernel(const plan::Kernel& kernel, const Binding& binding);

}  // namespace strobe::cpu

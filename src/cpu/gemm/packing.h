#pragma once

#include <map>
#include <vector>

#include "cpu/bound_step.h"
#include "cpu/gemm/weight_pages.h"

namespace strobe::cpu {

// Where the right-hand sides of a matmul lie, in elements from the start of their buffer. Each
// matrix is [taps, depth, columns]; a convolution has one for each group.
struct RightSides {
  int buffer;
  std::vector<int64_t> starts;
  std::vector<int64_t> taps;
  int64_t depth, columns;
  Strides strides;       // Along depth and columns.
  int64_t winograd = 0;  // If not 0, the side of the transform that the filters are packed for.
  Packing packing = Packing::Panels;
  DType type = DType::F32;
  int64_t run = 1;           // So many taps in turn are one run of words.
  bool omits_zeros = false;  // Whether the bytes that it leaves out are all zero.

  auto operator<=>(const RightSides&) const = default;
};

// The packed form of each of a plan's constant right sides.
struct PackedWeights : std::map<RightSides, Block> {};

// Packed, each matrix is a run of panels, and each panel is [taps, depth, width]. Only the last
// panel may be narrower than Microkernels::panel_width; it is padded with zeros to whole vectors.
int64_t packed_column_bytes(const RightSides& sides);
// Where a matrix of bytes has its column sums.
int64_t packed_panels_bytes(const RightSides& sides, const Microkernels& microkernels);
int64_t packed_matrix_bytes(const RightSides& sides, const Microkernels& microkernels);
int64_t packed_bytes(const RightSides& sides, const Microkernels& microkernels);

void pack(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
          std::byte* packed, const runtime::Queue& queue);

void pack_matrix(const RightSides& sides, const Microkernels& microkernels, const std::byte* source,
                 int64_t matrix, std::byte* packed);

// As a candidate's, if vectors along the depth, which comes in `taps` runs, are the faster.
std::optional<double> narrow_cost(int64_t taps, int64_t depth, int64_t columns,
                                  const Microkernels& microkernels);

// As it is kept: packed, or transformed for Winograd's method.
int64_t kept_bytes(const RightSides& sides, const Microkernels& microkernels);

// Packs a weight once for the whole process. If nothing of it is left out, its plain form goes.
Block pack_weight(const RightSides& sides, const Microkernels& microkernels,
                  const ir::WeightPtr& weight, runtime::WeightStore& store, WeightPages& pages,
                  const runtime::Queue& queue);

}  // namespace strobe::cpu

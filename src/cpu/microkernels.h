#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "ir/scalar_op.h"

// The inner loops of the CPU device. simd/microkernels.cpp is compiled once for each instruction
// set; all else reaches it through this table and is compiled for the baseline.
namespace strobe::cpu {

// Scalar functions work on whole blocks of this many elements: one AVX-512 vector of floats.
inline constexpr int64_t kBlock = 16;

// Elements that are readable up to the end of their last block. If `uniform`, there is one block,
// whose elements are all equal, and it stands for any number.
struct Lanes {
  const std::byte* data = nullptr;
  bool uniform = false;
};

// `out` may be one of the operands.
using MapMicrokernel = void (*)(const Lanes* operands, std::byte* out, int64_t blocks);

// Columns are combined this many rows at a time, so that a sum's rounding errors do not pile up.
inline constexpr int64_t kRowsInPart = 16;

// Combines each row, or each column, of a matrix into its total. The columns are adjacent.
using ReduceMicrokernel = void (*)(const std::byte* matrix, int64_t row_stride, int64_t rows,
                                   int64_t columns, std::byte* totals);

// How many elements apart the rows and the columns of a matrix lie.
struct Strides {
  int64_t row;
  int64_t column;

  auto operator<=>(const Strides&) const = default;
};

using CopyMicrokernel = void (*)(const std::byte* from, Strides from_strides, std::byte* to,
                                 Strides to_strides, int64_t rows, int64_t columns);

// Where a matrix lies. A pipeline needs its columns to be adjacent, or all the same.
struct Patch {
  std::byte* data;
  Strides strides;
};

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Divisors in this range have an inverse that a microkernel may multiply by.
inline constexpr float kMinDivisor = 0x1p-40F;
inline constexpr float kMaxDivisor = 0x1p40F;

// An instruction of a machine with one accumulator of floats. Its other operand is a patch.
struct Link {
  // Comparisons give 1 or 0. Select gives `patch` where the accumulator is 1. Widen and Narrow are
  // a load and a store with a cast, of a patch of bytes or halves. Those from AddNumber on take no
  // patch: Steps is a division, a rounding and a clamp.
  // clang-format off
  enum class Op : uint8_t {
    End, Load, Store, Widen, Narrow,
    Add, Mul, Sub, SubFrom, Div, DivInto, Min, Max, Equal, Less, Greater, AtMost, AtLeast, Select,
    Square, Neg, Abs, Floor, Round, Sqrt, Exp, Erf, Tanh,
    AddNumber, MulNumber, DivNumber, Clamp, Steps,
    // For results in bfloat16, on a processor that has it.
    RoughErf, RoughNarrow
  };
  // clang-format on
  Op op;
  uint16_t patch = 0, otherwise = 0;
  DType type = DType::F32;  // Of the patch.
  float number = 0, inverse = 0, low = -kInfinity, high = kInfinity;
};

// Six rows by up to four vectors keeps 24 of 32 registers summing; by two, 12 of 16.
inline constexpr int64_t kTileRows = 6;

// The most columns of a narrow matmul.
inline constexpr int kNarrowColumns = 4;

// An ir::LinearHead for some results, whose strides the addend has. Its pointers may be null.
struct Head {
  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* addend = nullptr;
  float low = -kInfinity, high = kInfinity;
};

// Depths are counted in words of 32 bits: one float, two bfloat16 or four bytes.
inline constexpr int64_t kWordBytes = 4;

struct Finish;

// A piece of a matmul: some rows by one panel, over part of the depth. A microkernel for halves or
// bytes writes whole vectors of sums, of i32 for bytes, and leaves the head to a Finish.
struct Tile {
  int64_t rows, columns;
  int64_t taps, depth;
  // A pointer for each tap and row. `depth` words are read at each, `a_offset` further on.
  const void* const* a;
  int64_t a_tap_stride;
  int64_t a_offset;
  // [taps, depth, columns rounded up to whole vectors].
  const float* b;
  // Memory that the next tiles will need, touched `prefetch_step` bytes further at each depth.
  const std::byte* prefetch;
  int64_t prefetch_step;

  float* out;
  int64_t out_stride;
  bool resumes;   // `out` holds the sum so far.
  bool finishes;  // The sum is complete, so the head applies.
  Head head;
  bool fetches_results;  // Whether to ask early for their memory, and the addend's.
  // Of a grouped tile: so many columns in turn read their own `depth` floats. It divides a vector.
  int64_t group_columns;
  DType b_type = DType::F32;  // A dense tile of one row also takes halves, one for each word.
  bool flips;                 // Whether the top bit of each byte of `a` is to be inverted.
  // If given, a tile of bfloat16 does this itself. Its results must be floats or bfloat16.
  const Finish* finish;
};

// What turns sums of products of bytes into those of their distances from their zero points.
struct ZeroPoints {
  const int32_t* column_sums;  // Null if there is nothing to take off.
  int32_t left;
  const int32_t* row_sums;  // A vector apart. Null if the right side's zero points are 0.
  const int32_t* right;     // For each column, or null.
  int32_t right_shift;      // Is added to those.
  int32_t depth;
};

// A block of sums on its way through a head to memory. A result of bytes is quantised: divided by
// `step`, rounded, and moved by `zero`. The head's clamp must keep it in range.
struct Finish {
  int64_t rows, columns;
  const float* sums;  // In whole, aligned vectors.
  int64_t sums_stride;
  bool are_integers;
  ZeroPoints zeros;
  const int32_t* integer_bias;
  float factor;  // Stands for the head's scale if it has none.
  Head head;
  DType addend_type;
  int64_t addend_stride;
  float step;
  bool folds_step;  // Whether the division may join the scale, which can move a near tie.
  int32_t zero;
  std::byte* out;
  DType type;
  int64_t out_stride;
};

// Some neighbouring taps of a depthwise filter, and the line of input that they pass along.
struct TapRun {
  const std::byte* line;
  int64_t left;  // The pixel under the first tap for output 0.
  const std::byte* filters;
};

inline constexpr int64_t kMaxTapRuns = 1024;

// Some outputs of one line of a depthwise convolution, as floats or, of bytes, as i32.
struct DepthwiseLine {
  const TapRun* runs;
  int64_t run_count;
  int64_t first, outputs, stride;
  int64_t pixels;  // Of a line of input.
  int64_t channel, channels;
  int64_t pitch;  // The channels of a pixel of input, and of a tap.
  float* out;
  int64_t out_stride;
  Head head;  // Of floats. It has no addend.
  // Input that later lines will need, and how much to ask for with each vector of outputs.
  const std::byte* prefetch;
  int64_t prefetch_step;
  bool stores_halves;  // Whether bfloat16 goes out as that.
  // Of bytes, as for a tile whose left side is unsigned.
  bool flips;
  ZeroPoints zeros;
};

struct DepthwiseMicrokernel {
  int64_t run_taps;
  void (*run)(const DepthwiseLine&);
};
// For a filter with so many adjacent taps along a line. Failing that, it takes them one by one.
using FindDepthwise = DepthwiseMicrokernel (*)(int64_t taps, int64_t stride);

// How the right side of a GEMM must lie for a microkernel.
enum class Packing : uint8_t {
  Panels,   // As Tile::b says, with one element for each word.
  Words,    // The same, with full words. Bytes are made signed, and followed by their column sums.
  Columns,  // [columns, taps, depth], with no padding. It is multiplied in one piece.
  Rows,     // [taps, depth, columns], with no padding. Bytes are made signed.
};

// All that the loops around a microkernel need to know of it.
struct GemmMicrokernel {
  DType type;             // Of the left side.
  int64_t rows, columns;  // Of its register tile.
  Packing packing;
  void (*run)(const Tile&);
};

// Winograd's convolution makes `side` x `side` outputs, 2 or 4, from a patch of inputs 2 longer
// each way. Transformed, a patch has as many points, each a vector over the channels.
struct WinogradTransforms {
  // Of the pixels of a patch, row by row.
  void (*input)(const void* const* pixels, int64_t channels, float* points, int64_t point_stride);
  // Of nine taps, each `count` floats, which is whole vectors.
  void (*filters)(const float* taps, int64_t count, float* points, int64_t point_stride);
  // Writes the first `rows` x `columns` outputs, whose pixels lie by `strides`.
  void (*output)(const float* points, int64_t point_stride, int64_t channels, float* out,
                 Strides strides, int64_t rows, int64_t columns, const Head& head);
};

// Some rows of scores, for some of the keys, and what attention knows of each row so far.
struct Scores {
  int64_t rows, keys;
  float* values;  // Each row can be written to the end of its last block.
  int64_t stride;
  float scale;
  const float* bias;  // May be null.
  int64_t bias_stride;
  // Row r sees the keys from r + lowest to r + highest. Those beyond have this bias, unless it is
  // null.
  int64_t lowest, highest;
  const float* beyond;
  const float* hidden;  // If not null, the score wherever the bias is minus infinity.
  float* peaks;
  float* totals;
  float* fading;  // Out: the factor by which the row's earlier weights have shrunk.
};

// One panel of a block-quantised matrix. Its width is its columns rounded up to whole vectors.
struct QuantizedPanel {
  int bits;
  int64_t columns, blocks;
  int64_t block_words;      // A word is 32 bits of one column's codes.
  const float* codes;       // The bits of [blocks * block_words, width] words.
  const std::byte* scales;  // [blocks, width] floats or halves.
  DType scale_type;
  const float* zeros;  // As many, or null for the middle code.
  // These are only for codes that are floats.
  DType type = DType::U4;
  const float* levels = nullptr;  // Of 4 bits.
  int first_field = 0;            // 1 if each byte's first code is in its high bits.
};

// One token of linear attention, for some columns of a state: each row becomes
// decay * row + key * update. The new rows are then summed twice, weighted by two vectors.
struct StateUpdate {
  int64_t rows, columns;
  const float* from;
  int64_t from_stride;
  float* to;  // May be `from`.
  int64_t to_stride;
  const float *decays, *key;  // For each row.
  const float* update;        // For each column.
  const float *query, *probe;
  float *answer, *recalled;  // The sums by `query` and by `probe`.
};

struct Extremes {
  float low, high;
  bool has_nan;
};

// Part of a row, rounded to signed bytes that 4-bit codes can multiply. Of each eight, the even
// come first, as the codes do when a mask picks every other one.
struct ByteBlock {
  static constexpr int64_t kSize = 32;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): microkernels may share no function of std.
  int32_t words[kSize / kWordBytes];
  float scale;
  int32_t offset;  // Its sum times minus the middle code.
};

// The microkernels that depend on a processor's instructions for dot products.
// simd/dot_products.cpp is compiled once for each kind.
struct DotProducts {
  GemmMicrokernel bytes;
  FindDepthwise depthwise_bytes;
  FindDepthwise
      depthwise_centred_bytes;  // For unsigned input whose zero point is 0, as after a Relu.
  // Up to kTileRows rows, as [depth / ByteBlock::kSize, rows], times a panel of 4 bits. It writes
  // whole vectors.
  void (*multiply_nibbles)(const QuantizedPanel&, const ByteBlock* blocks, int64_t rows, float* out,
                           int64_t out_stride);
  // These are null without instructions for bfloat16.
  GemmMicrokernel bfloat16;
  FindDepthwise depthwise_bfloat16;
  // As Microkernels::weigh, but each row's weights replace its first scores, in bfloat16.
  void (*weigh_bfloat16)(const Scores&);
};

struct Windows;
struct SmallPlanes;
struct TermLine;
struct WeightedTerms;
struct ScannedRows;

struct Microkernels {
  const char* name;
  int64_t lanes;        // Floats in a vector.
  int64_t panel_width;  // The most columns of a tile.
  // `operand` is the type of the last operand. Null if there is no such function.
  MapMicrokernel (*map)(ir::ScalarOp op, DType operand, DType result);
  ReduceMicrokernel (*reduction)(ir::ScalarOp op, DType type);
  ReduceMicrokernel (*reduce_columns)(ir::ScalarOp op);  // Of floats.
  void (*reduce_windows)(const Windows&);
  void (*reduce_small_planes)(const SmallPlanes&);
  bool (*list_terms)(const TermLine&);  // False if an index is out of range.
  void (*reduce_weighted)(const WeightedTerms&);
  void (*scan_rows)(const ScannedRows&);
  CopyMicrokernel (*copy)(int64_t element_bytes);
  void (*run_pipeline)(const Link* links, const Patch* patches, int64_t rows, int64_t columns);
  GemmMicrokernel dense;
  GemmMicrokernel grouped;  // See Tile::group_columns.
  GemmMicrokernel narrow;   // Its vectors run along the depth. It takes no `a_offset`.
  void (*finish)(const Finish&);
  Extremes (*find_extremes)(const float* matrix, int64_t stride, int64_t rows, int64_t columns);
  // Replaces each byte by that entry of a table of 256.
  void (*look_up)(const uint8_t* table, uint8_t* bytes, int64_t stride, int64_t rows,
                  int64_t columns);
  // Makes a word of each column of some rows, which are a word deep or else filled up with zeros.
  void (*interleave)(const std::byte* rows, int64_t element_bytes, int64_t stride, int64_t count,
                     int64_t columns, std::byte* words);
  FindDepthwise depthwise;
  WinogradTransforms (*winograd)(int64_t side, DType input);
  // Makes scores into weights, exp(scale * score + bias - peak), raising the peaks to suit.
  void (*weigh)(const Scores&);
  // Writes a Tile's `b`.
  void (*dequantize)(const QuantizedPanel&, float* to);
  // One row times the panel. Element k of `scaled` is the row's, divided by 2^(k * bits % 16).
  // `block_sums` are of the row itself.
  void (*multiply_quantized)(const QuantizedPanel&, const float* scaled, const float* block_sums,
                             float* out);
  // Of one row, into blocks that lie `stride` apart.
  void (*round_to_bytes)(const float* row, int64_t blocks, ByteBlock* to, int64_t stride);
  // Of `count` rows: each one's dot product with a vector; their weighted sum, added to `sums`.
  void (*dot_rows)(const float* rows, int64_t stride, int64_t count, int64_t size,
                   const float* vector, float* out);
  void (*add_rows)(const float* rows, int64_t stride, int64_t count, int64_t size,
                   const float* weights, float* sums);
  void (*update_state)(const StateUpdate&);
  // Of a cache's I8 or F8E4M3, or of U8 that hold two numbers each. `count` is of bytes.
  void (*widen_codes)(const std::byte* codes, DType type, int64_t count, float* to);
  const DotProducts* dots = nullptr;  // cpu/instruction_set.cpp pairs the two.
};

// Each exists only on its architecture, and may be used only where the processor has the set.
extern const Microkernels sse_microkernels;
extern const Microkernels avx2_microkernels;
extern const Microkernels avx512_microkernels;
extern const Microkernels neon_microkernels;
extern const DotProducts sse_dots, avx2_dots, avx_vnni_dots, avx512_dots, avx512_vnni_dots,
    avx512_bf16_dots, neon_dots, neon_dot_dots;

}  // namespace strobe::cpu

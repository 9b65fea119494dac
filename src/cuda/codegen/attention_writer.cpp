// The kernels that call kernels/tiled.cuh and flash.cuh for a plan::AttentionCall.

#include <algorithm>

#include "base/rounding.h"
#include "cuda/codegen/schedule.h"
#include "cuda/codegen/source_writer.h"
#include "cuda/codegen/tensor_cores.h"
#include "cuda/device_sources.h"
#include "cuda/tuning/candidates.h"

namespace strobe::cuda {
namespace {

// The shape of FlashAttention-2's smaller blocks.
constexpr int kAttentionWarps = 4;
constexpr int kWarpRows = 16;
// Wider heads would spill registers.
constexpr int64_t kMaxHeadSize = 128;
constexpr int64_t kMaxGenericHeadSize = 512;
// The generic kernel has so many groups of threads, each with up to so many rows and sums.
constexpr int64_t kRowGroups = 8;
constexpr int64_t kMaxGroupRows = 4;
constexpr int64_t kMaxGroupSums = 1024;
// Up to 16 MiB of floats, scores are cheap to keep, and cuBLASLt should beat that kernel.
constexpr int64_t kMaxStoredScores = 1 << 22;
// A tile of keys and one of values wait in this many bytes of each block's registers.
constexpr int64_t kMaxTileBytes = 16 << 10;
constexpr int64_t kMaxTileKeys = 64;
constexpr int64_t kMinTileKeys = 16;

// It rests on what holds in every Run, so that other lengths need no other kernel.
bool is_aligned(const plan::AttentionCall& call, int64_t element_bytes) {
  const auto is_whole = [&](ir::Size size) {
    return size.is(0) || size.known_factor() % (kBufferAlignment / element_bytes) == 0;
  };
  const auto starts_whole = [&](const plan::Matrix& matrix, ir::Size stride) {
    const ir::Affine& address = matrix.start.address;
    for (int axis = 0; axis < std::ssize(call.batch); ++axis) {
      if (!is_whole(address.stride(axis))) return false;
    }
    return is_whole(address.offset) && is_whole(stride);
  };
  return is_whole(call.depth) && is_whole(call.value_depth) && call.k.row_stride.is(1) &&
         starts_whole(call.q, call.q.row_stride) && starts_whole(call.k, call.k.column_stride) &&
         starts_whole(call.v, call.v.row_stride) && starts_whole(call.out, call.out.row_stride);
}

// A kernel whose blocks each give `block_rows` rows of one matrix to `function`, which is named up
// to the end of its template arguments.
KernelLaunch write_attention(const plan::AttentionCall& call, const Target& target,
                             const std::string& function, int64_t block_rows, KernelLaunch launch) {
  const int64_t row_blocks = ceil_div(target(call.rows), block_rows);
  launch.blocks = row_blocks;
  launch.threads = kAttentionWarps * kWarp;
  SourceWriter out(target);
  std::string place = fmt::format("blockIdx.x / u32({})", out.number("row_blocks", row_blocks));
  for (int axis = static_cast<int>(call.batch.size()); axis-- > 0;) {
    const std::string extent =
        axis > 0 ? fmt::format("u32({})", out.size(call.batch[axis])) : std::string();
    out.line("const i64 i{} = {}{}{};", axis, place, axis > 0 ? " % " : "", extent);
    place += " / " + extent;
    launch.blocks *= target(call.batch[axis]);
  }
  const auto declare = [&](std::string_view name, const plan::Matrix& matrix, bool is_written) {
    std::string start = out.buffer(matrix.start.buffer, is_written);
    start +=
        " + " + out.number(fmt::format("{}_offset", name), target(matrix.start.address.offset));
    for (int axis = 0; axis < std::ssize(call.batch); ++axis) {
      start += fmt::format(" + i{} * {}", axis, out.size(matrix.start.address.stride(axis)));
    }
    const std::string row_stride = out.size(matrix.row_stride);
    out.line("const Matrix<{}{}> {}{{{}, {}, {}}};", is_written ? "" : "const ",
             type_name(target.buffers[matrix.start.buffer].type), name, start, row_stride,
             out.size(matrix.column_stride));
  };
  declare("q", call.q, false);
  declare("k", {call.k.start, call.k.column_stride, call.k.row_stride}, false);
  declare("v", call.v, false);
  if (call.bias) declare("bias", *call.bias, false);
  declare("out", call.out, true);
  const std::string rows = out.number("rows", target(call.rows));
  const std::string keys = out.number("keys", target(call.keys));
  if (call.starts) declare("starts", *call.starts, false);
  const auto diagonal = [&](const std::optional<ir::Size>& given, const std::string& name) {
    if (!given) return std::string("0");
    return out.number(name, target(*given)) + (call.starts ? " + *starts.start" : "");
  };
  const std::string lowest = diagonal(call.lowest, "lowest");
  out.line("const Mask<Bias::{}, {}, {}> mask{{{}, {}, {}, {}}};",
           !call.bias                    ? "None"
           : call.counts_beyond          ? "TwoRows"
           : call.bias->row_stride.is(0) ? "ByKey"
                                         : "Dense",
           call.lowest.has_value(), call.highest.has_value(), call.bias ? "bias" : "{}", keys,
           lowest, diagonal(call.highest, "highest"));
  out.line("const Scoring scoring{{{}, {}, {}, {}, NanRows({})}};",
           literal({call.scale}, DType::F32), literal({call.softcap}, DType::F32),
           call.bias && call.hidden, literal({call.hidden.value_or(0)}, DType::F32),
           static_cast<int>(call.nan_rows));
  out.line("{}>(q, k, v, mask, out, {}, blockIdx.x % u32(row_blocks) * {}LL, scoring);", function,
           rows, block_rows);
  return out.finish(std::move(launch));
}

std::optional<Actions> bind_generic(const plan::AttentionCall& call, const Context& context) {
  const Target& target = context.target;
  const int64_t rows = std::min(kMaxGroupSums / target(call.value_depth), kMaxGroupRows);
  const std::string function = fmt::format("generic_attention<{}, {}, {}", target(call.depth),
                                           target(call.value_depth), rows);
  return Actions{
      write_attention(call, target, function, kRowGroups * rows,
                      {.name = "strobe_generic_attention",
                       .source = std::string(kCommonSource) + kAttentionSource + kTiledSource})};
}

std::optional<Actions> bind_flash(const plan::AttentionCall& call, const Context& context) {
  const Target& target = context.target;
  const int64_t bytes = byte_size(target.buffers[call.out.start.buffer].type);
  const int64_t key_bytes = (target(call.depth) + target(call.value_depth)) * bytes;
  const int64_t tile_keys = std::clamp<int64_t>(
      std::bit_floor(static_cast<uint64_t>(kMaxTileBytes / key_bytes)), kMinTileKeys, kMaxTileKeys);
  const std::string function = fmt::format("flash_attention<{}, {}, {}, {}, {}", target(call.depth),
                                           target(call.value_depth), tile_keys,
                                           kAttentionWarps * kWarp, is_aligned(call, bytes));
  return Actions{write_attention(
      call, target, function, int64_t{kAttentionWarps} * kWarpRows,
      {.name = "strobe_flash_attention",
       .source = std::string(kCommonSource) + kAttentionSource + kMmaSource + kFlashSource})};
}

bool has_heads_within(const plan::AttentionForm& form, int64_t most) {
  const auto fits = [&](ir::Size size) { return size.is_static() && size.sample() <= most; };
  return fits(form.depth) && fits(form.value_depth);
}

bool suits_flash(const plan::AttentionForm& form, Card card) {
  return card.has_mma_for(form.type) && has_heads_within(form, kMaxHeadSize);
}

std::optional<double> estimate_flash(const plan::AttentionCall& call, const Context& context) {
  const DType type = context.target.buffers[call.out.start.buffer].type;
  if (!suits_flash({type, call.rows, call.depth, call.value_depth}, context.target.card))
    return std::nullopt;
  return kTensorCoreCost;
}

}  // namespace

// One row would leave most of a block idle, and its scores take little memory.
bool suits_fused_attention(const plan::AttentionForm& form, Card card) {
  const bool has_few_scores = form.scores.is_static() && form.scores.sample() <= kMaxStoredScores;
  return !form.rows.is(1) && (suits_flash(form, card) ||
                              (!has_few_scores && has_heads_within(form, kMaxGenericHeadSize)));
}

extern constexpr Candidate<plan::AttentionCall> kFlashAttention{
    {"flash_attention", estimate_flash, bind_flash}, Maker::HandWritten};

extern constexpr Candidate<plan::AttentionCall> kGenericAttention{
    {"generic_attention", runtime::kAlways<kGenericCost>, bind_generic}, Maker::Generic};

}  // namespace strobe::cuda

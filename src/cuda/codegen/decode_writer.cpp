// The kernels that call kernels/decode.cuh: an Append, and one token's attention.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "cuda/codegen/routine_writer.h"
#include "cuda/codegen/schedule.h"
#include "cuda/codegen/source_writer.h"
#include "cuda/codegen/tensor_cores.h"
#include "cuda/device_sources.h"
#include "cuda/tuning/candidates.h"
#include "ir/routines.h"

namespace strobe::cuda {
namespace {

// A block holds a head for each group of its threads in shared memory.
constexpr int64_t kMaxDecodedHead = 512;
// Splitting a head's keys among blocks costs a launch, which fewer keys than this do not repay.
constexpr int64_t kMinSplitKeys = 512;
// A thread has several keys on their way from memory, in at most so many registers.
constexpr int64_t kMaxKeysAhead = 4;
constexpr int64_t kMaxHeldFloats = 32;
constexpr int64_t kMaxLoadedNumbers = 8;
// Query heads share a block, and with it each load of a key, only if that leaves so many blocks.
constexpr int64_t kMinSharingBlocks = 64;
// What a batch that varies is taken to be, so that one kernel serves them all.
constexpr int64_t kTypicalBatch = 8;

class CacheWriter {
 public:
  // `alignment` has the bits of the other offsets and strides that vectors must divide.
  CacheWriter(std::span<const plan::RoutineCall> appends, int64_t alignment, const Target& target)
      : target_(target),
        out_(target),
        first_(appends[0]),
        type_(target.buffers[first_.result.buffer].type),
        shape_(resolve(first_.result.shape, target.values)),
        window_(std::get<ir::Append>(first_.routine).window) {
    alignment |= shape_[3] | kBufferAlignment / byte_size(type_);
    for (const plan::RoutineCall& append : appends) {
      for (const plan::Operand& operand : std::span(append.operands).first(2))
        alignment |= target(operand.offset) | target(operand.stride);
    }
    width_ = alignment & -alignment;
    const int64_t past = target(first_.operands[ir::Append::Past].shape[2]);
    const int64_t added = target(first_.operands[ir::Append::Rows].shape[2]);
    launch_ = {
        .source = std::string(kCommonSource) + kDecodeSource,
        .blocks = blocks_for(target, shape_[0] * shape_[1] * shape_[2] * shape_[3] / width_),
        .threads = kBlockThreads,
        .checks = {{fmt::format("{}: {}", first_.blame, ir::kPastLength), 0,
                    window_ > 0 ? ir::kMaxSlidingStart : std::min(past, shape_[2] - added)}}};
    for (size_t index = 0; index < appends.size(); ++index) declare_cache(appends[index], index);
    // A braced list is evaluated from left to right.
    out_.line(
        "const Lengths lengths{{{}}};",
        join(std::array{pointer(first_.operands[ir::Append::Starts], "starts"),
                        out_.special(Argument::Kind::Faults, "i64*", "faults"),
                        out_.number("batch", shape_[0]), out_.number("cache_heads", shape_[1]),
                        out_.number("past", past), out_.number("added", added),
                        out_.number("capacity", shape_[2]), std::to_string(window_)}));
  }

  KernelLaunch append() {
    out_.line("{}<{}, {}>(cache0, lengths);", window_ > 0 ? "slide" : "append", shape_[3], width_);
    launch_.name = "strobe_append";
    return out_.finish(std::move(launch_));
  }

  KernelLaunch decode(const plan::AttentionCall& call) {
    const int64_t size = target_(call.value_depth);
    // Of numbers, of which an element of the cache may hold two.
    const int64_t width = std::min(width_ * size / shape_[3], kMaxLoadedNumbers);
    const int64_t heads = shape_[0] * target_(call.batch[1]);
    const int64_t window = call.lowest ? 1 - target_(*call.lowest) : 0;
    const int64_t keys = window > 0 ? std::min(shape_[2], window) : shape_[2];
    const int64_t lanes = std::min<int64_t>(kWarp, power_of_two_from(size / width));
    const int64_t floats = round_up(ceil_div(size, lanes), width);  // Of a key, in each lane.
    const int64_t ahead = std::clamp<int64_t>(kMaxHeldFloats / floats, 1, kMaxKeysAhead);
    int64_t sharing = ahead;  // Query heads, which take as many registers as keys do.
    const int64_t typical_heads =
        call.batch[0].is_static() ? heads : kTypicalBatch * target_(call.batch[1]);
    while (sharing > 1 && (target_(call.batch[1]) / shape_[1] % sharing != 0 ||
                           typical_heads / sharing < kMinSharingBlocks)) {
      --sharing;
    }
    const int64_t splits =
        keys <= kMinSplitKeys
            ? 1
            : std::min(ceil_div(2 * keys, kMinSplitKeys),
                       ceil_div(int64_t{2} * target_.card.multiprocessors, heads / sharing));
    const auto& [query, address] = call.q.start;
    out_.line("const Attention attention{{{}}};",
              join(std::array{
                  out_.number("query_stride", target_(address.stride(0))),
                  out_.number("heads", target_(call.batch[1])), out_.number("splits", splits),
                  literal({call.scale}, DType::F32), literal({call.softcap}, DType::F32),
                  std::to_string(window),
                  call.sinks ? pointer({call.sinks->buffer, call.sinks->address.offset}, "sinks")
                             : "nullptr"}));
    out_.line("decode<{}, {}, {}, {}, {}, {}>({});", size, width, lanes, ahead, sharing,
              kBlockThreads,
              join(std::array<std::string, 5>{
                  pointer({query, address.offset}, "query"), "cache0, cache1, lengths, attention",
                  out_.special(Argument::Kind::Workspace, "f32*", "workspace"),
                  out_.buffer(call.out.start.buffer, true),
                  out_.special(Argument::Kind::Phase, "i64", "phase")}));
    const int64_t for_each_cache =
        std::min(launch_.blocks, target_.card.multiprocessors * kBlocksToFill / 2);
    launch_.name = "strobe_attention";
    launch_.blocks = heads / sharing * splits + 2 * for_each_cache;
    launch_.phases = splits > 1 || window_ > 0 ? 2 : 1;
    launch_.workspace_bytes = splits > 1 ? heads * splits * (size + 2) * 4 : 0;
    return out_.finish(std::move(launch_));
  }

 private:
  std::string pointer(const plan::Operand& operand, const std::string& name) {
    if (operand.buffer == ir::kAbsent) return "nullptr";
    const std::string buffer = out_.buffer(operand.buffer, false);
    return buffer + " + " + out_.number(name + "_offset", target_(operand.offset));
  }

  void declare_cache(const plan::RoutineCall& append, size_t index) {
    const plan::Operand& rows = append.operands[ir::Append::Rows];
    out_.line(
        "const Cache<{}> cache{}{{{}}};", type_name(type_), index,
        join(std::array{pointer(append.operands[ir::Append::Past], fmt::format("past{}", index)),
                        pointer(rows, fmt::format("rows{}", index)),
                        out_.number(fmt::format("stride{}", index), target_(rows.stride)),
                        out_.buffer(append.result.buffer, true)}));
  }

  const Target& target_;
  SourceWriter out_;
  const plan::RoutineCall& first_;
  DType type_;
  std::vector<int64_t> shape_;  // Of a cache.
  int64_t window_, width_;
  KernelLaunch launch_;
};

}  // namespace

KernelLaunch generate_append(const plan::RoutineCall& call, const Target& target) {
  return CacheWriter({&call, 1}, 0, target).append();
}

bool suits_decode_attention(const plan::AttentionForm& form) {
  return form.depth <= kMaxDecodedHead;
}

extern constexpr Candidate<plan::AttentionCall> kDecodeAttention{
    {"decode_attention", runtime::kAlways<kGenericCost>,
     [](const plan::AttentionCall& call, const Context& context) {
       const Target& target = context.target;
       const ir::Affine& query = call.q.start.address;
       return std::optional(
           Actions{CacheWriter(call.appends, target(query.offset) | target(query.stride(0)), target)
                       .decode(call)});
     }},
    Maker::Generic};

}  // namespace strobe::cuda

// Each routine is a hand-written device function in kernels/. This writes the kernel that calls it.

#include <algorithm>

#include "base/rounding.h"
#include "base/text.h"
#include "cuda/codegen/schedule.h"
#include "cuda/codegen/source_writer.h"
#include "cuda/device_sources.h"
#include "ir/routines.h"

namespace strobe::cuda {
namespace {

// None of these has been tuned on hardware.
constexpr int kThreads = 256;
// Kernels that loop over their items get no more blocks than fill each multiprocessor.
constexpr int64_t kBlocksToFill = 8;
constexpr int64_t kSortTile = 1024;
constexpr int64_t kMergeWays = 8;
// Splitting a head's keys among blocks costs a launch, which fewer keys than this do not repay.
constexpr int64_t kMinSplitKeys = 512;
// A thread has several keys on their way from memory, in at most so many registers.
constexpr int64_t kMaxKeysAhead = 4;
constexpr int64_t kMaxHeldFloats = 32;
// Query heads share a block, and with it each load of a key, only if that leaves so many blocks.
constexpr int64_t kMinSharingBlocks = 64;

class RoutineWriter {
 public:
  RoutineWriter(const plan::RoutineCall& call, const Target& target)
      : call_(call),
        target_(target),
        out_(target),
        type_(target.buffers[call.results[0].buffer].type),
        shape_(resolve(call.results[0].shape, target.values)) {}

  KernelLaunch write() {
    launch_ = {.name = fmt::format("strobe_{}", name_of(call_.routine)),
               .source = kCommonSource,
               .threads = kThreads};
    launch_.source += std::visit([&](const auto& routine) { return body(routine); }, call_.routine);
    return out_.finish(std::move(launch_));
  }

 private:
  // Each of these gives an expression, and declares what it needs.
  std::string number(const std::string& name, int64_t value) { return out_.number(name, value); }

  std::string operand(int position, DType type) {
    std::string name = fmt::format("in{}", position);
    const bool given = position < std::ssize(call_.operands);
    if (!given || call_.operands[position].buffer == ir::kAbsent) {
      out_.line("const {}* {} = nullptr;", type_name(type), name);
      return name;
    }
    const plan::Operand& operand = call_.operands[position];
    const std::string buffer = out_.buffer(operand.buffer, false);
    out_.line("const auto* {} = {} + {};", name, buffer,
              number(name + "_offset", target_(operand.offset)));
    return name;
  }
  std::string operand(int position) { return operand(position, type_); }
  std::string result(int index) { return out_.buffer(call_.results[index].buffer, true); }
  std::string phase() { return out_.special(Argument::Kind::Phase, "i64", "phase"); }
  std::string workspace(const std::string& type) {
    return out_.special(Argument::Kind::Workspace, type + "*", "workspace");
  }
  // A braced list is evaluated from left to right.
  void call(const std::string& function, std::initializer_list<std::string> arguments) {
    out_.line("{}({});", function, join(arguments));
  }

  int64_t extent(int position, int axis) const {
    return target_(call_.operands[position].shape[axis]);
  }
  int64_t blocks_for(int64_t items) const {
    return std::min(ceil_div(items, kThreads), target_.card.multiprocessors * kBlocksToFill);
  }
  std::string combiner(std::optional<ir::ScalarOp> op) const {
    return fmt::format("[]({0} a, {0} b) {{ return {1}; }}", type_name(type_),
                       op ? fmt::format("{}(a, b)", *op) : "b");
  }

  // Each returns the device code that it needs.
  const char* body(const ir::Scan& scan) {
    int64_t outer = 1;
    int64_t inner = 1;
    for (int axis = 0; axis < std::ssize(shape_); ++axis) {
      if (axis != scan.axis) (axis < scan.axis ? outer : inner) *= shape_[axis];
    }
    // A length that varies keeps one kernel, however short it is now.
    const bool is_short =
        call_.results[0].shape[scan.axis].is_static() && shape_[scan.axis] < kWarp;
    const bool by_warps = inner < kWarp && !is_short;
    launch_.blocks = ceil_div(outer * inner * (by_warps ? kWarp : 1), kThreads);
    call(fmt::format("scan_by_{}<{}>", by_warps ? "warps" : "threads", scan.exclusive),
         {operand(0), result(0), number("lines", outer * inner),
          number("length", shape_[scan.axis]), number("inner", inner),
          literal(neutral_element(scan.op, type_), type_), combiner(scan.op)});
    return kScanSource;
  }

  const char* body(const ir::Sort& sort) {
    const int64_t length = extent(0, 1);
    const int64_t run = std::min(kSortTile, power_of_two_from(length));
    for (int64_t merged = run; merged < length; merged *= kMergeWays) ++launch_.phases;
    launch_.workspace_bytes = std::min(launch_.phases - 1, 2) * shape_[0] * length * 16;
    launch_.blocks = blocks_for(shape_[0] * round_up(length, run));
    call(fmt::format("sort<{}, {}>", kSortTile, kMergeWays),
         {operand(0), result(0), workspace("Entry"), number("rows", shape_[0]),
          number("length", length), number("kept", shape_[1]),
          number("descending", sort.descending ? 1 : 0), number("run", run), phase(),
          number("phases", launch_.phases)});
    return kSortSource;
  }

  const char* body(const ir::Scatter& scatter) {
    using enum ir::Scatter::Operand;
    const int64_t count = extent(Positions, 0);
    launch_.phases = 2;
    if (target_.role != Target::Role::Part)
      launch_.blocks = blocks_for(std::max(shape_[0], count) * shape_[1]);
    call("scatter",
         {operand(Base), operand(Positions), operand(Updates), operand(Order, DType::I64),
          result(0), number("slots", shape_[0]), number("width", shape_[1]), number("count", count),
          phase(), combiner(scatter.op)});
    return kScatterSource;
  }

  const char* body(const ir::Suppress&) {
    using enum ir::Suppress::Operand;
    launch_.blocks = shape_[0];
    call("suppress", {operand(Boxes), operand(Candidates), operand(Threshold), operand(Limit),
                      result(0), number("length", shape_[1])});
    return kSuppressSource;
  }

  // The widest vector that every row of every cache and operand is aligned for.
  int64_t row_width() const {
    int64_t all = shape_.back() | kBufferAlignment / byte_size(type_);
    for (const plan::Operand& operand : call_.operands) {
      if (operand.shape.size() > 1) all |= target_(operand.offset) | target_(operand.stride);
    }
    return all & -all;
  }

  static std::string braced(const std::string& type, std::initializer_list<std::string> fields) {
    return fmt::format("\n      {}{{{}}}", type, join(fields));
  }

  std::string cache(int rows, int index) {
    return braced(fmt::format("Cache<{}>", type_name(type_)),
                  {operand(updated_operand(call_.routine, index)), operand(rows),
                   number(fmt::format("stride{}", rows), target_(call_.operands[rows].stride)),
                   result(index)});
  }

  // Also gives the launch its check of the starts, and enough blocks to copy the cache.
  std::string lengths(int starts, int index, int64_t added) {
    const std::vector<int64_t> shape = resolve(call_.results[index].shape, target_.values);
    const int64_t past = extent(updated_operand(call_.routine, index), 2);
    launch_.checks = {
        {fmt::format("{}: {}", call_.blame, ir::kPastLength), 0, std::min(past, shape[2] - added)}};
    launch_.blocks = blocks_for(shape[0] * shape[1] * shape[2] * shape[3] / row_width());
    return braced("Lengths",
                  {operand(starts), out_.special(Argument::Kind::Faults, "i64*", "faults"),
                   number("batch", shape[0]), number("cache_heads", shape[1]), number("past", past),
                   number("added", added), number("capacity", shape[2])});
  }

  const char* body(const ir::Append&) {
    using enum ir::Append::Operand;
    call(fmt::format("append<{}, {}>", shape_[3], row_width()),
         {cache(Rows, 0), lengths(Starts, 0, extent(Rows, 2))});
    return kDecodeSource;
  }

  const char* body(const ir::DecodeAttention& attention) {
    using enum ir::DecodeAttention::Operand;
    const int64_t size = shape_[2];
    const int64_t heads = shape_[0] * shape_[1];
    int64_t keys = target_(attention.capacity);
    if (attention.window > 0) keys = std::min(keys, attention.window);
    const int64_t lanes = std::min<int64_t>(kWarp, power_of_two_from(size / row_width()));
    const int64_t floats = round_up(ceil_div(size, lanes), row_width());  // Of a key, in each lane.
    const int64_t ahead = std::clamp<int64_t>(kMaxHeldFloats / floats, 1, kMaxKeysAhead);
    int64_t sharing = ahead;  // Query heads, which take as many registers as keys do.
    while (sharing > 1 && (shape_[1] / extent(PastKeys, 1) % sharing != 0 ||
                           heads / sharing < kMinSharingBlocks)) {
      --sharing;
    }
    const int64_t splits =
        keys <= kMinSplitKeys
            ? 1
            : std::min(ceil_div(2 * keys, kMinSplitKeys),
                       ceil_div(int64_t{2} * target_.card.multiprocessors, heads / sharing));
    call(fmt::format("decode<{}, {}, {}, {}, {}, {}>", size, row_width(), lanes, ahead, sharing,
                     kThreads),
         {operand(Query), cache(Key, 1), cache(Value, 2), lengths(Starts, 1, 1),
          braced("Attention",
                 {number("query_stride", target_(call_.operands[Query].stride)),
                  number("heads", shape_[1]), number("splits", splits),
                  literal({attention.scale}, DType::F32), literal({attention.softcap}, DType::F32),
                  std::to_string(attention.window)}),
          workspace("f32"), result(0), phase()});
    const int64_t for_each_cache =
        std::min(launch_.blocks, target_.card.multiprocessors * kBlocksToFill / 2);
    launch_.blocks = heads / sharing * splits + 2 * for_each_cache;
    launch_.phases = splits > 1 ? 2 : 1;
    launch_.workspace_bytes = splits > 1 ? heads * splits * (size + 2) * 4 : 0;
    return kDecodeSource;
  }

  const plan::RoutineCall& call_;
  const Target& target_;
  SourceWriter out_;
  DType type_;
  std::vector<int64_t> shape_;  // Of the first result.
  KernelLaunch launch_;
};

}  // namespace

KernelLaunch generate(const plan::RoutineCall& call, const Target& target) {
  return RoutineWriter(call, target).write();
}

}  // namespace strobe::cuda

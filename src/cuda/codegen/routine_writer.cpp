// Each routine is a hand-written device function in kernels/. This writes the kernel that calls it.

#include "cuda/codegen/routine_writer.h"

#include <algorithm>

#include "base/rounding.h"
#include "base/text.h"
#include "cuda/codegen/schedule.h"
#include "cuda/codegen/source_writer.h"
#include "cuda/device_sources.h"

namespace strobe::cuda {
namespace {

// Neither has been tuned on hardware.
constexpr int64_t kSortTile = 1024;
constexpr int64_t kMergeWays = 8;
// Those of linear attention's state that a thread keeps in registers.
constexpr int64_t kStateRows = 16;

class RoutineWriter {
 public:
  RoutineWriter(const plan::RoutineCall& call, const Target& target)
      : call_(call),
        target_(target),
        out_(target),
        type_(target.buffers[call.result.buffer].type),
        shape_(resolve(call.result.shape, target.values)) {}

  KernelLaunch write() {
    launch_ = {.name = fmt::format("strobe_{}", name_of(call_.routine)),
               .source = kCommonSource,
               .threads = kBlockThreads};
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
  std::string result() { return out_.buffer(call_.result.buffer, true); }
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
    const bool is_short = call_.result.shape[scan.axis].is_static() && shape_[scan.axis] < kWarp;
    const bool by_warps = inner < kWarp && !is_short;
    launch_.blocks = ceil_div(outer * inner * (by_warps ? kWarp : 1), kBlockThreads);
    call(fmt::format("scan_by_{}<{}, {}>", by_warps ? "warps" : "threads", scan.exclusive,
                     scan.reverse),
         {operand(0), result(), number("lines", outer * inner), number("length", shape_[scan.axis]),
          number("inner", inner), literal(neutral_element(scan.op, type_), type_),
          combiner(scan.op)});
    return kScanSource;
  }

  const char* body(const ir::Sort& sort) {
    const int64_t length = extent(0, 1);
    const int64_t run = std::min(kSortTile, power_of_two_from(length));
    for (int64_t merged = run; merged < length; merged *= kMergeWays) ++launch_.phases;
    launch_.workspace_bytes = std::min(launch_.phases - 1, 2) * shape_[0] * length * 16;
    launch_.blocks = blocks_for(target_, shape_[0] * round_up(length, run));
    call(fmt::format("sort<{}, {}>", kSortTile, kMergeWays),
         {operand(0), result(), workspace("Entry"), number("rows", shape_[0]),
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
      launch_.blocks = blocks_for(target_, std::max(shape_[0], count) * shape_[1]);
    call("scatter",
         {operand(Base), operand(Positions), operand(Updates), operand(Order, DType::I64), result(),
          number("slots", shape_[0]), number("width", shape_[1]), number("count", count), phase(),
          combiner(scatter.op)});
    return kScatterSource;
  }

  static const char* body(const ir::Append&) {
    fail("internal error: an append is not a plain routine");
  }

  static const char* body(const ir::Compact&) {
    fail("internal error: a compaction was not expanded");
  }

  const char* body(const ir::Suppress&) {
    using enum ir::Suppress::Operand;
    launch_.blocks = shape_[0];
    call("suppress", {operand(Boxes), operand(Candidates), operand(Threshold), operand(Limit),
                      result(), number("length", shape_[1])});
    return kSuppressSource;
  }

  const char* body(const ir::Experts& experts) {
    using enum ir::Experts::Operand;
    const DType type = target_.buffers[call_.operands[Rows].buffer].type;
    const bool is_sorted = call_.operands.size() > Order;
    const bool has_mma = is_sorted && byte_size(type) == 2 && target_.card.has_mma_for(type);
    const int64_t rows = has_mma ? 32 : is_sorted ? 4 : 1;
    const int64_t columns = has_mma ? 32 : 4;
    launch_.blocks = ceil_div(shape_[0] * ceil_div(shape_[1], columns) * kWarp, kBlockThreads);
    if (has_mma) launch_.source += kMmaSource;
    launch_.source += kExpertsSource;
    out_.line("const Experts<{}, {}, {}> experts{{{}}};", type_name(type), experts.bits,
              experts.block,
              join(std::initializer_list<std::string>{
                  operand(Rows), operand(Choices), operand(Order, DType::I64), operand(Weights),
                  operand(Scales, type), operand(Zeros), result(), number("count", shape_[0]),
                  number("repeats", shape_[0] / extent(Rows, 0)), number("columns", shape_[1]),
                  std::to_string(extent(Rows, 1))}));
    call(fmt::format("multiply_experts{}<{}, {}>", has_mma ? "_mma" : "", rows, columns),
         {"experts"});
    return has_mma ? kGroupedSource : "";
  }

  const char* body(const ir::LinearAttention&) {
    using enum ir::LinearAttention::Operand;
    const int64_t lanes =
        std::min<int64_t>(kWarp, power_of_two_from(ceil_div(shape_[2], kStateRows)));
    launch_.blocks = shape_[0] * shape_[1] * ceil_div(shape_[3] * lanes, kBlockThreads);
    call(fmt::format("linear_attention<{}, {}, {}, {}, {}, {}>", shape_[2], lanes,
                     extent(Decays, 3), shape_[1], extent(Queries, 2), extent(Keys, 2)),
         {operand(State), operand(Queries), operand(Keys), operand(Values), operand(Decays),
          operand(Rates, DType::F32), result(), out_.buffer(call_.part.buffer, true),
          number("tokens", extent(Values, 1)), number("columns", shape_[3])});
    return kStateSource;
  }

  const plan::RoutineCall& call_;
  const Target& target_;
  SourceWriter out_;
  DType type_;
  std::vector<int64_t> shape_;  // Of the result.
  KernelLaunch launch_;
};

}  // namespace

KernelLaunch generate(const plan::RoutineCall& call, const Target& target) {
  if (std::holds_alternative<ir::Append>(call.routine)) return generate_append(call, target);
  return RoutineWriter(call, target).write();
}

}  // namespace strobe::cuda

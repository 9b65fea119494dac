// One kernel of one block that runs several small kernels in turn, perhaps for each trip of a loop.
// Each of them is a device function, which is called once for each block that it would have had.

#include <map>

#include "cuda/codegen/source_writer.h"
#include "cuda/device_sources.h"

namespace strobe::cuda {
namespace {

class ChainWriter {
 public:
  ChainWriter(const plan::LoopCall& loop, bool is_static, const Target& target)
      : loop_(loop), is_static_(is_static), out_(target) {}

  KernelLaunch write(const std::vector<KernelLaunch>& parts) {
    launch_ = {.name = loop_.trips.is(1) ? "strobe_chain" : "strobe_loop",
               .source = std::string(kCommonSource) + kScatterSource,
               .threads = kChainThreads};
    const std::string trips = out_.size(loop_.trips);
    out_.open("ROLLED(trip, {})", trips);
    for (const plan::Cursor& cursor : loop_.cursors) move(cursor, trips);
    for (size_t index = 0; index < parts.size(); ++index) call(parts[index], index);
    out_.close();
    return out_.finish(std::move(launch_));
  }

 private:
  // As plan::Cursors::move does on the host.
  void move(const plan::Cursor& cursor, const std::string& trips) {
    const bool lags = cursor.start != ir::kAbsent;
    const std::string done = lags ? "(trip - 1)" : "trip";
    const std::string slice = loop_.reverse ? fmt::format("({} - 1 - {})", trips, done) : done;
    const std::string first = lags ? "trip == 0 ? " + pointer(cursor.start) + " : " : "";
    const std::string along = pointer(cursor.along.buffer);
    const std::string offset = out_.size(cursor.along.address.offset);
    const std::string stride = out_.size(cursor.along.address.stride(0));
    const std::string name = fmt::format("cursor{}", cursors_.size());
    out_.line("auto* {} = {}{} + {} + {} * {};", name, first, along, offset, slice, stride);
    cursors_[cursor.buffer] = name;
  }

  std::string pointer(int buffer) {
    const auto found = cursors_.find(buffer);
    return found != cursors_.end() ? found->second : out_.buffer(buffer, true);
  }

  std::string number(int64_t value) {
    return is_static_ ? std::to_string(value) : out_.number(fmt::format("m{}", numbers_++), value);
  }

  std::string argument(const Argument& given) {
    switch (given.kind) {
      case Argument::Kind::Buffer: return pointer(static_cast<int>(given.value));
      case Argument::Kind::Number: return number(given.value);
      case Argument::Kind::Phase: return "phase";
      case Argument::Kind::Faults:
        return fmt::format("{} + {}", out_.special(given.kind, "i64*", "faults"),
                           launch_.checks.size());
      case Argument::Kind::Workspace: break;
    }
    fail("internal error: a part of a chain needs a workspace");
  }

  void call(const KernelLaunch& part, size_t index) {
    launch_.source += fmt::format("\nnamespace part{} {{{}}}\n", index, part.source);
    std::string arguments;
    for (const Argument& given : part.arguments) arguments += argument(given) + ", ";
    if (part.phases > 1) out_.open("UNROLLED(phase, {})", part.phases);
    out_.line("ROLLED(block, {}) part{}::{}({}{{u32(block)}});", number(part.blocks), index,
              part.name, arguments);
    out_.line("__syncthreads();");
    if (part.phases > 1) out_.close();
    launch_.checks.insert(launch_.checks.end(), part.checks.begin(), part.checks.end());
  }

  const plan::LoopCall& loop_;
  bool is_static_;
  SourceWriter out_;
  KernelLaunch launch_;
  std::map<int, std::string> cursors_;
  int numbers_ = 0;
};

}  // namespace

KernelLaunch generate(const plan::LoopCall& loop, const std::vector<KernelLaunch>& parts,
                      bool is_static, const Target& target) {
  return ChainWriter(loop, is_static, target).write(parts);
}

}  // namespace strobe::cuda

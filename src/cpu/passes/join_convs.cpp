// Which convolutions run together in strips.

#include <algorithm>

#include "cpu/conv/conv.h"
#include "cpu/passes/passes.h"
#include "cpu/threading/tasks.h"
#include "plan/cost.h"

namespace strobe::cpu {
namespace {

// Each strip reads all the filters again, so they must stay in the cache beside it.
int64_t max_filter_bytes() { return second_level_cache_bytes() / 4; }
// A smaller tensor stays in its threads' caches anyway.
int64_t min_passed_bytes() { return second_level_cache_bytes() / 2; }
// A thread computes again the lines that its neighbour needs too. They may be this part of its own.
constexpr int64_t kLinesPerSharedLine = 6;

class ConvJoiner {
 public:
  explicit ConvJoiner(plan::Plan& plan) : plan_(plan), uses_(plan.buffers.size()) {
    for (const plan::Step& step : plan.steps) {
      for (const int buffer : buffers_of(step)) ++uses_[buffer];
    }
  }

  std::vector<plan::Step> run() {
    std::vector<plan::Step> steps;
    for (std::span<plan::Step> rest = plan_.steps; !rest.empty();) {
      size_t count = 1;
      while (count < rest.size() && may_join(rest.first(count + 1))) ++count;
      steps.push_back(count == 1 ? std::move(rest[0]) : joined(rest.first(count)));
      rest = rest.subspan(count);
    }
    return steps;
  }

 private:
  int64_t bytes_of(const plan::Access& access) const {
    const plan::Buffer& buffer = plan_.buffers[access.buffer];
    return buffer.elements.sample() * byte_size(buffer.type);
  }

  // Null unless it is a convolution that runs by lines. Winograd's method does not.
  const plan::ConvCall* by_lines(const plan::Step& step) const {
    const auto* call = std::get_if<plan::ConvCall>(&step.work);
    if (call == nullptr || call->windows.size() != 2 || !has_constant_right_side(*call, plan_))
      return nullptr;
    return suits_winograd(*call) ? nullptr : call;
  }

  // Given that all but the last may.
  bool may_join(std::span<const plan::Step> steps) const {
    const plan::ConvCall* writer = by_lines(steps[steps.size() - 2]);
    const plan::ConvCall* reader = by_lines(steps.back());
    if (writer == nullptr || reader == nullptr || reader->input.buffer != writer->out.buffer ||
        plan_.buffers[writer->out.buffer].kind != plan::Buffer::Kind::Temporary ||
        uses_[writer->out.buffer] != 2 || !reader->input.address.offset.is(0) ||
        !std::ranges::equal(reader->input_shape, writer->output_shape,
                            [](ir::Size a, ir::Size b) { return same(a, b); }) ||
        bytes_of(writer->out) < min_passed_bytes()) {
      return false;
    }
    int64_t filter_bytes = 0;
    int64_t shared_lines = 0;
    for (size_t index = steps.size(); index-- > 0;) {
      const auto& call = std::get<plan::ConvCall>(steps[index].work);
      filter_bytes += bytes_of(call.filters);
      const int64_t lines = call.output_shape[0].sample() * call.output_shape[2].sample();
      if (shared_lines * kLinesPerSharedLine * core_count() > lines) return false;
      const ir::Window& down = call.windows[0];
      const int64_t reach = (call.filter_shape[2].sample() - 1) * down.dilation + 1;
      shared_lines = std::max<int64_t>((shared_lines - 1) * down.stride + reach, 0);
    }
    return filter_bytes <= max_filter_bytes() &&
           reader->output_shape[0].sample() * reader->output_shape[2].sample() >= 4 * core_count();
  }

  plan::Step joined(std::span<const plan::Step> members) {
    plan::Step step{
        plan::LoopCall{.trips = 1, .body = {members.begin(), members.end()}, .in_strips = true},
        members[0].name};
    for (const plan::Step& member : members) ir::unite(step.origins, member.origins);
    count_cost(step, plan_.buffers);
    for (const plan::Step& member : members.first(members.size() - 1)) {
      plan::Buffer& passed = plan_.buffers[std::get<plan::ConvCall>(member.work).out.buffer];
      passed.kind = plan::Buffer::Kind::Cursor;
      step.bytes = step.bytes - passed.elements * byte_size(passed.type);
    }
    return step;
  }

  plan::Plan& plan_;
  std::vector<int> uses_;
};

}  // namespace

void join_convs_in_strips(plan::Plan& plan) { plan.steps = ConvJoiner(plan).run(); }

}  // namespace strobe::cpu

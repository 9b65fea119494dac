#include "cuda/tuning/contest.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "cuda/codegen/schedule.h"

namespace strobe::cuda {

std::string class_of(const Contest& contest) {
  const Target& target = contest.target;
  const auto sizes = [&](const ir::Shape& shape) {
    return join(shape, ",", [&](ir::Size size) {
      return size.is_static() ? target(size) : power_of_two_from(target(size));
    });
  };
  const auto maps = [](const ir::Body& body) {
    return join(body, "", [](const ir::Instruction& each) {
      return each.as<ir::Map>() ? format_as(each.as<ir::Map>()->op) : ".";
    });
  };
  const auto window = [&](const ir::Window& each) {
    return sizes({each.stride, each.dilation, each.pad_before});
  };
  const Overloaded form{
      [&](const plan::MatMulCall& call) {
        return fmt::format("{} of {} {}", sizes(call.batch),
                           sizes({call.rows, call.columns, call.depth, call.b.row_stride}),
                           maps(call.epilogue));
      },
      [&](const plan::ConvCall& call) {
        return fmt::format("{} by {} {} {}", sizes(call.input_shape), sizes(call.filter_shape),
                           join(call.windows, " ", window), maps(call.epilogue));
      },
      [&](const plan::AttentionCall& call) {
        return fmt::format("{} of {} {} {}", sizes(call.batch),
                           sizes({call.rows, call.keys, call.depth, call.value_depth}),
                           call.lowest.has_value(), call.highest.has_value());
      },
      [&](const plan::Kernel& kernel) { return maps(kernel.body); },
      [](const auto&) { return std::string(); },
  };
  const auto work = [&](const plan::Step& leaf) { return std::visit(form, leaf.work); };
  const auto tensor = [&](int id) {
    return fmt::format("{}[{}]", target.buffers[id].type, sizes(target.buffers[id].shape));
  };
  return fmt::format("{} for {} on {} with TF32 {}", join(contest.entrants, "; ", &Entrant::name),
                     join(leaves_of(contest.step), "; ", work),
                     join(buffers_of(contest.step), " ", tensor), target.card.use_tf32);
}

int64_t zero_bytes_for(const plan::Step& step, const Target& target) {
  if (const auto* loop = std::get_if<plan::LoopCall>(&step.work))
    return loop->has_tail ? byte_size(DType::U32) : 0;
  const auto* call = std::get_if<plan::ConvCall>(&step.work);
  if (call == nullptr || linear_head(call->epilogue).bias) return 0;
  return target(call->output_shape[1]) * byte_size(target.buffers[call->out.buffer].type);
}

std::optional<Winner> first_of(const std::vector<Entrant>& entrants,
                               const std::function<bool(const Entrant&)>& allows,
                               const std::function<bool(const Winner&)>& accepts) {
  for (const Entrant& entrant : entrants) {
    std::optional<Actions> actions =
        allows(entrant) ? entrant.bind(entrant.algorithm) : std::nullopt;
    if (!actions) continue;
    Winner winner{entrant, std::move(*actions)};
    if (!accepts || accepts(winner)) return winner;
  }
  return std::nullopt;
}

std::optional<Winner> first_named(const Contest& contest, std::span<const std::string_view> names,
                                  const std::function<bool(const Winner&)>& accepts) {
  const auto is_named = [&](const Entrant& each) {
    return std::ranges::count(names, each.candidate) != 0;
  };
  return first_of(contest.entrants, is_named, accepts);
}

Winner cheapest(const Contest& contest, const std::function<bool(const Winner&)>& trusts) {
  const auto allows = [&](const Entrant& each) {
    return trusts || each.maker != Maker::HandWritten;
  };
  std::optional<Winner> winner = first_of(contest.entrants, allows, trusts);
  if (!winner) fail("internal error: a step has no implementation");
  return std::move(*winner);
}

}  // namespace strobe::cuda

#include "ort/provider/warm_start.h"

#include <bit>
#include <utility>

#include "base/try_to.h"

namespace strobe::ort {

void WarmStart::inherit(const std::string& warm_up_shapes) {
  for (runtime::SizeSet& sizes : runtime::parse_size_sets(warm_up_shapes))
    inherited_.push_back(std::move(sizes));
}

void WarmStart::check(const runtime::Options& options) const {
  for (const runtime::SizeSet& sizes : runtime::parse_size_sets(options.warm_up_shapes)) {
    rehearsal_.check(sizes);
    try {
      rehearsal_.go_through(sizes, &runtime::Stage::foresee);
    } catch (const Error& error) {
      fail("the model does not take the sizes of the option warm_up_shapes: {}", error.what());
    }
  }
}

void WarmStart::warm(const runtime::Session& session,
                     const std::function<void(const std::string&)>& warn) {
  const runtime::Options& options = session.options();
  if (std::exchange(is_warm_, true) || options.keep_initializers) return;
  const std::vector<runtime::SizeSet> asked = runtime::parse_size_sets(options.warm_up_shapes);
  if (inherited_.empty() && asked.empty() && rehearsal_.has_static_inputs())
    inherited_.emplace_back();
  for (const runtime::SizeSet& sizes : inherited_) {
    if (options.warm_up) try_to([&] { prepare(sizes, session); });
  }
  for (const runtime::SizeSet& sizes : asked) {
    try {
      if (const int64_t cold = prepare(sizes, session); cold > 0) {
        warn(
            fmt::format("warm_up_shapes leaves {} partition(s) to the first Run, since their "
                        "shapes depend on data or on other providers' nodes; strobe.warm_up, or "
                        "any Run, warms those too",
                        cold));
      }
    } catch (const std::exception& error) {
      warn(fmt::format("warm_up_shapes could not be warmed: {}", error.what()));
    }
  }
}

void WarmStart::pack_weights() {
  const auto plan = [](runtime::Stage& stage, const auto& inputs) {
    stage.plan_for(inputs, {.parallel_for = on_own_threads});
  };
  if (const std::optional<runtime::SizeSet> sizes = rehearsal_.guess())
    try_to([&] { rehearsal_.go_through(*sizes, plan); });
}

int64_t WarmStart::prepare(const runtime::SizeSet& sizes, const runtime::Session& session) {
  const runtime::Queue queue{std::bit_cast<void*>(session.options().user_compute_stream),
                             on_own_threads};
  return rehearsal_.go_through(
      sizes, [&](runtime::Stage& stage, const auto& inputs) { stage.prepare(inputs, queue); });
}

}  // namespace strobe::ort

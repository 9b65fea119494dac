#include "cuda/preview.h"

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cuda/gpu_plan.h"
#include "cuda/passes/passes.h"

namespace strobe::cuda {
namespace {

using Json = nlohmann::ordered_json;

// An H100's. It only steers how reductions are shared among blocks.
constexpr int kMultiprocessors = 132;

// The number before these words in ptxas's report, as in "32 registers".
int64_t reported(const std::string& log, std::string_view words) {
  const size_t end = log.find(words);
  require(end != std::string::npos,
          "NVRTC {} cannot compile for this architecture, only for older "
          "ones; upgrade it",
          nvrtc_version());
  int64_t number = 0;
  std::from_chars(log.data() + log.find_last_not_of("0123456789", end - 1) + 1, log.data() + end,
                  number);
  return number;
}

Card card_of(const runtime::Options& options) {
  return {static_cast<int>(options.plan_for_arch), kMultiprocessors, options.use_tf32};
}

// As on a card where every check passes, and times follow the estimates.
Winner judge_by_estimate(const Contest& contest, const runtime::Options& options) {
  if (auto winner = first_named(contest, parse_candidates(options.candidates)))
    return std::move(*winner);
  return options.autotune ? cheapest(contest, [](const Winner&) { return true; })
                          : cheapest(contest);
}

std::string describe(Compiler& compiler, const runtime::Options& options, const plan::Plan& plan,
                     ir::TapeValues values, const runtime::Queue& queue) {
  const Libraries libraries{
      [](const Gemm& gemm) { return LibraryCall{.launches = std::ssize(gemm.d.repeats)}; },
      [](const Convolution&) { return LibraryCall{}; },
      [enabled = options.enable_cudnn](const Attention&) {
        return enabled ? std::optional(LibraryCall{}) : std::nullopt;
      }};
  const Judge judge = [&](const Contest& contest) { return judge_by_estimate(contest, options); };
  const GpuPlan gpu_plan(plan);
  runtime::Choices choices;
  Json steps = Json::array();
  std::map<std::string, size_t> numbers;
  std::vector<std::string> sources;
  std::vector<std::string> names;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    int64_t launches = 0;
    Json kernels = Json::array();
    for (const Action& action :
         gpu_plan.actions(index, values, card_of(options), libraries, choices, judge)) {
      launches += launches_of(action);
      const auto* kernel = std::get_if<KernelLaunch>(&action);
      if (kernel == nullptr) continue;
      const auto [number, is_new] = numbers.try_emplace(kernel->source, sources.size());
      if (is_new) sources.push_back(kernel->source), names.push_back(kernel->name);
      kernels.push_back(
          {{"kernel", number->second}, {"blocks", kernel->blocks}, {"threads", kernel->threads}});
    }
    if (const auto* loop = gpu_plan.host_loop(index, values)) launches *= loop->trips.in(values);
    const trace::StepLabel label = runtime::name_step(plan.steps[index], plan);
    steps.push_back({{"name", label.name},
                     {"op_name", label.op_name},
                     {"nodes", label.nodes},
                     {"launches", launches},
                     {"flops", plan.steps[index].flops.in(values)},
                     {"bytes", plan.steps[index].bytes.in(values)},
                     {"kernels", kernels}});
  }
  Json kernels = Json::array();
  for (const Compiled& compiled : compiler.compile(sources, queue)) {
    kernels.push_back({{"name", names[kernels.size()]},
                       {"registers", reported(compiled.log, " registers")},
                       {"spill_bytes", reported(compiled.log, " bytes spill stores")},
                       {"source", sources[kernels.size()]}});
  }
  const Json result{{"steps", steps},
                    {"kernels", kernels},
                    {"arena_bytes", plan.arena_bytes.in(values)},
                    {"nvrtc", nvrtc_version()}};
  return result.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

runtime::Preview make_preview(const runtime::Options& options, Warn warn) {
  const auto architecture = static_cast<int>(options.plan_for_arch);
  nvrtc_options(architecture);  // Fails now, and not in the first Run.
  auto compiler = std::make_shared<Compiler>(architecture, options, std::move(warn));
  return {[options](const plan::Settings& settings) {
            return gpu_passes(settings, card_of(options), options);
          },
          [compiler, options](const plan::Plan& plan, ir::TapeValues values,
                              const runtime::Queue& queue) {
            return describe(*compiler, options, plan, values, queue);
          }};
}

}  // namespace strobe::cuda

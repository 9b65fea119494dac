#include "runtime/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>
#include <variant>

#include "base/overloaded.h"
#include "base/text.h"
#include "base/transformed.h"
#include "runtime/cuda_provider_options.h"
#include "runtime/size_sets.h"

namespace strobe::runtime {
namespace {

struct Option {
  std::string_view key;
  std::variant<bool Options::*, int64_t Options::*, std::string Options::*> field;
  std::string_view meaning;
  int64_t least = 0;
};

constexpr auto kOptions = std::to_array<Option>({
    {"fusion", &Options::fusion, "0 gives every operation a step of its own."},
    {"precision", &Options::precision,
     "`exact`, `fp16`, `bf16` or `auto`: the type in which a float32 model's matmuls, convolutions "
     "and attention may run."},
    {"max_plans", &Options::max_plans,
     "Plans kept for each partition. The least recently used goes first.", 1},
    {"keep_plan_text", &Options::keep_plan_text,
     "1 keeps each form of the plan as text, for `strobe.inspect`."},
    {"max_profiled_steps", &Options::max_profiled_steps,
     "Step events kept in one ORT profile. Later ones are dropped and counted.", 1},
    {"keep_initializers", &Options::keep_initializers,
     "1 takes the weights from ORT at the first Run, which `SessionOptions.add_initializer` needs. "
     "ORT then keeps its copy too."},
    {"warm_up", &Options::warm_up,
     "1 plans while the session is made, if the model's shapes are static or it was compiled for "
     "some. 0 leaves that to the first Run."},
    {"warm_up_shapes", &Options::warm_up_shapes,
     "Sizes to plan for while the session is made, such as `batch=1,length=16;batch=8,length=64`."},
    {"nvtx", &Options::nvtx,
     "1 emits NVTX ranges for runs and steps. A GPU then replays no graph."},
    {"cpu_isa", &Options::cpu_isa,
     "`auto`, `sse`, `avx2`, `avx_vnni`, `avx512`, `avx512_vnni`, `avx512_bf16`, `neon` or "
     "`neon_dot`."},
    {"cpu_winograd", &Options::cpu_winograd,
     "CPU: 1 lets 3 × 3 convolutions use Winograd's method, which is faster but rounds more."},
    {"device_id", &Options::device_id, "GPU: which one, as CUDA numbers them."},
    {"use_tf32", &Options::use_tf32,
     "GPU: 1 lets tensor cores round float inputs to 10 bits in matmuls, convolutions and "
     "attention."},
    {"autotune", &Options::autotune,
     "GPU: 1 chooses among a step's candidates by checking and timing them. 0 chooses by estimate, "
     "among libraries and generic kernels."},
    {"candidates", &Options::candidates,
     "GPU: the names of candidates, with commas, to take untimed wherever they apply."},
    {"gpu_mem_limit", &Options::gpu_mem_limit,
     "GPU: the most bytes that the session may hold; 0 is no limit."},
    {"enable_cuda_graph", &Options::enable_cuda_graph,
     "GPU: 1 replays launches that repeat as a CUDA graph."},
    {"user_compute_stream", &Options::user_compute_stream,
     "GPU: the handle of a stream of yours for all the work, as a decimal number; 0 is none."},
    {"use_ep_level_unified_stream", &Options::use_ep_level_unified_stream,
     "GPU: 1 puts the work of all threads on one stream."},
    {"enable_cudnn", &Options::enable_cudnn,
     "GPU: 0 runs convolutions as generated kernels, which is slow, and attention as Strobe's "
     "own."},
    {"decline_islands", &Options::decline_islands,
     "GPU: 1 leaves to ORT's CPU provider the nodes between declined ones whose work is less than "
     "their copies."},
    {"kernel_cache_dir", &Options::kernel_cache_dir,
     "GPU: where compiled kernels are kept, if not in `~/.cache/strobe/kernels`."},
    {"kernel_cache_bytes", &Options::kernel_cache_bytes,
     "GPU: the most that folder may hold; 0 switches the cache off."},
    {"plan_for_arch", &Options::plan_for_arch,
     "CPU: also plans and compiles for this GPU architecture, such as 90, for `strobe plan`."},
    {"record_provider", &Options::record_provider,
     "Observer: the name of the session's first provider. Its nodes then go to Strobe's "
     "recordings, and not into ORT's profile."},
});

}  // namespace

bool parse_flag(std::string_view key, const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "1" || word == "true") return true;
  require(word == "0" || word == "false", "the option {} must be 0 or 1, not '{}'", key, text);
  return false;
}

int64_t parse_number(std::string_view key, const std::string& text, int64_t least) {
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data(), end, number);
  require(problem == std::errc() && stop == end && number >= least,
          "the option {} must be a whole number from {} up, not '{}'", key, least, text);
  return number;
}

Options parse_options(const std::map<std::string, std::string>& given) {
  Options options;
  for (const auto& entry : without_cuda_providers_own(given)) {
    const auto* option = std::ranges::find(kOptions, entry.first, &Option::key);
    require(option != kOptions.end(),
            "unknown option '{}'; the options are {}, and those of ORT's CUDA provider",
            entry.first, join(kOptions, ", ", &Option::key));
    const std::string& text = entry.second;
    std::visit(Overloaded{
                   [&](bool Options::* field) { options.*field = parse_flag(option->key, text); },
                   [&](int64_t Options::* field) {
                     options.*field = parse_number(option->key, text, option->least);
                   },
                   [&](std::string Options::* field) { options.*field = text; },
               },
               option->field);
  }
  options.cpu_isa = lower_case(options.cpu_isa);
  const std::string typed = std::exchange(options.precision, lower_case(options.precision));
  require(named_half(options) || options.precision == "exact" || options.precision == "auto",
          "the option precision must be exact, fp16, bf16 or auto, not '{}'", typed);
  require(parse_size_sets(options.warm_up_shapes).empty() || !options.keep_initializers,
          "the option warm_up_shapes needs the weights, which keep_initializers takes only at the "
          "first Run; leave it out, and warm the session with Runs, as strobe.warm_up does");
  return options;
}

std::optional<DType> named_half(const Options& options) {
  if (options.precision == "fp16") return DType::F16;
  return options.precision == "bf16" ? std::optional(DType::BF16) : std::nullopt;
}

std::map<std::string, std::string> option_values(const Options& options) {
  const Overloaded show{
      [&](bool Options::* field) { return fmt::format("{:d}", options.*field); },
      [&](auto field) { return fmt::format("{}", options.*field); },
  };
  std::map<std::string, std::string> values;
  for (const Option& option : kOptions) values.emplace(option.key, std::visit(show, option.field));
  return values;
}

std::vector<OptionHelp> option_help() {
  std::map<std::string, std::string> defaults = option_values({});
  return transformed(kOptions, [&](const Option& option) {
    return OptionHelp{option.key, defaults[std::string(option.key)], option.meaning};
  });
}

}  // namespace strobe::runtime

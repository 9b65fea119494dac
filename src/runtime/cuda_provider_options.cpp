#include "runtime/cuda_provider_options.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "runtime/options.h"

namespace strobe::runtime {
namespace {

using Words = std::initializer_list<std::string_view>;

// The keys are those of the provider that is built into ORT 1.32, and of its plugin.
bool is_tuning_flag(std::string_view key) {
  return std::ranges::count(
             Words{"arena.use_cuda_mempool", "cudnn_conv1d_pad_to_nc1d",
                   "cudnn_conv_use_max_workspace", "do_copy_in_default_stream",
                   "enable_gemm_auto_tune", "enable_skip_layer_norm_strict_mode", "fuse_conv_bias",
                   "has_user_compute_stream", "prefer_nhwc", "prefer_nhwc_layout",
                   "tunable_op_enable", "tunable_op_tuning_enable"},
             key) != 0;
}

bool is_tuning_number(std::string_view key) {
  return std::ranges::count(
             Words{"arena.cuda_mempool_bytes_to_keep_on_shrink",
                   "arena.cuda_mempool_release_threshold", "arena.initial_chunk_size_bytes",
                   "arena.initial_growth_chunk_size_bytes", "arena.max_dead_bytes_per_chunk",
                   "arena.max_power_of_two_extend_bytes", "min_num_runs_before_cuda_graph_capture",
                   "sdpa_kernel", "tunable_op_max_tuning_duration_ms"},
             key) != 0;
}

void require_one_of(std::string_view key, const std::string& text, Words words) {
  require(std::ranges::count(words, lower_case(text), lower_case) != 0,
          "the option {} must be one of {}, not '{}'", key, join(words), text);
}

// ORT spells "no limit" as the largest size_t.
std::string bytes_or_none(const std::string& text) {
  return text == std::to_string(std::numeric_limits<uint64_t>::max()) ? "0" : text;
}

}  // namespace

std::map<std::string, std::string> without_cuda_providers_own(
    const std::map<std::string, std::string>& given) {
  std::map<std::string, std::string> ours;
  for (const auto& [key, text] : given) {
    if (is_tuning_flag(key)) {
      parse_flag(key, text);
    } else if (is_tuning_number(key)) {
      parse_number(key, bytes_or_none(text), -1);
    } else if (key == "cudnn_conv_algo_search" || key == "cudnn_conv_algo") {
      require_one_of(key, text, {"EXHAUSTIVE", "HEURISTIC", "DEFAULT", "0", "1", "2"});
    } else if (key == "arena_extend_strategy" || key == "arena.extend_strategy") {
      require_one_of(key, text, {"kNextPowerOfTwo", "kSameAsRequested", "0", "1"});
    } else if (key == "gpu_external_alloc" || key == "gpu_external_free" ||
               key == "gpu_external_empty_cache") {
      require(text == "0",
              "the option {} is not supported, since Strobe allocates GPU memory itself; leave it "
              "out, and bound the memory with gpu_mem_limit",
              key);
    } else if (key == "gpu_mem_limit" || key == "arena.max_mem") {
      const std::string bytes = bytes_or_none(text);
      parse_number(key, bytes);
      require(ours.emplace("gpu_mem_limit", bytes).first->second == bytes,
              "the options gpu_mem_limit and arena.max_mem differ; give only one");
    } else {
      ours.emplace(key, text);
    }
  }
  return ours;
}

}  // namespace strobe::runtime

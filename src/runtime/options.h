#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace strobe::runtime {

// A session's provider options. options.cpp says what each means.
struct Options {
  bool fusion = true;
  std::string precision = "exact";
  int64_t max_plans = 16;
  bool keep_plan_text = false;
  int64_t max_profiled_steps = 1'000'000;
  bool keep_initializers = false;
  bool warm_up = true;
  std::string warm_up_shapes;
  bool nvtx = false;
  std::string cpu_isa = "auto";
  bool cpu_winograd = true;
  std::string record_provider;

  // For a GPU. Checked on every device, so that one call of strobe.session serves any machine.
  int64_t device_id = 0;
  bool use_tf32 = true;
  bool autotune = true;
  std::string candidates;
  int64_t gpu_mem_limit = 0;
  bool enable_cuda_graph = true;
  int64_t user_compute_stream = 0;
  bool use_ep_level_unified_stream = false;
  bool enable_cudnn = true;
  bool decline_islands = true;
  std::string kernel_cache_dir;
  int64_t kernel_cache_bytes = 256 << 20;
  int64_t plan_for_arch = 0;
};

// The type that the option `precision` names, if it names one.
std::optional<DType> named_half(const Options& options);

// The value of one option. Each throws an Error that names the key and what would be valid.
bool parse_flag(std::string_view key, const std::string& text);
int64_t parse_number(std::string_view key, const std::string& text, int64_t least = 0);

// An unknown key or a bad value throws an Error that says what would be valid.
Options parse_options(const std::map<std::string, std::string>& given);

// Each as the text that would set it.
std::map<std::string, std::string> option_values(const Options& options);

struct OptionHelp {
  std::string_view key;
  std::string default_value;
  std::string_view meaning;
};
std::vector<OptionHelp> option_help();

}  // namespace strobe::runtime

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "base/version.h"
#include "cuda/api/gpu.h"
#include "cuda/api/inventory.h"
#include "cuda/api/nvrtc.h"
#include "cuda/cupti/other_clients.h"
#include "onnx/operator.h"
#include "ort/profiling/roster.h"
#include "ort/provider/last_declined.h"
#include "strobe/strobe.h"

char* strobe_describe_options() try {
  nlohmann::json options = nlohmann::json::array();
  for (const strobe::runtime::OptionHelp& help : strobe::runtime::option_help()) {
    options.push_back(
        {{"key", help.key}, {"default", help.default_value}, {"meaning", help.meaning}});
  }
  return strdup(options.dump().c_str());
} catch (...) {
  return nullptr;
}

// The texts are Strobe's own literals, and need no escaping.
char* strobe_describe_operators() try {
  namespace onnx = strobe::onnx;
  const auto quoted = [](std::string_view text) { return fmt::format("\"{}\"", text); };
  const auto count = [](int most) {
    return most == onnx::kAnyCount ? "null" : std::to_string(most);
  };
  const std::string entries = strobe::join(onnx::all_operators(), ",", [&](const auto& named) {
    const onnx::Operator& entry = named.second;
    return fmt::format(
        R"({{"name":{},"attributes":[{}],"declines":{},"inputs":{},"outputs":{},"packed":[{}]}})",
        quoted(entry.name), strobe::join(entry.attributes, ",", quoted), quoted(entry.declines),
        count(entry.inputs), count(entry.outputs), strobe::join(entry.packed));
  });
  return strdup(fmt::format("[{}]", entries).c_str());
} catch (...) {
  return nullptr;
}

char* strobe_take_declined() try {
  namespace ort = strobe::ort;
  return strdup(ort::dump(ort::describe(std::exchange(ort::last_declined(), {}))).c_str());
} catch (...) {
  return nullptr;
}

int strobe_has_session(const char* name) try {
  return name != nullptr && strobe::ort::find_session(name).state ? 1 : 0;
} catch (...) {
  return 0;
}

char* strobe_describe_session(const char* name) try {
  const auto state = name != nullptr ? strobe::ort::find_session(name).state : nullptr;
  return state ? strdup(state->describe().c_str()) : nullptr;
} catch (...) {
  return nullptr;
}

int strobe_trim_session(const char* name) try {
  const auto state = name != nullptr ? strobe::ort::find_session(name).state : nullptr;
  if (state) state->trim();
  return state ? 1 : 0;
} catch (...) {
  return 0;
}

char* strobe_describe_gpus() try {
  const strobe::cuda::Gpus& found = strobe::cuda::find_gpus();
  nlohmann::json result{{"gpus", nlohmann::json::array()}, {"problem", found.problem}};
  for (const strobe::cuda::Gpu& gpu : found.gpus) {
    result["gpus"].push_back(
        {{"ordinal", gpu.ordinal}, {"name", gpu.name}, {"architecture", gpu.architecture}});
  }
  try {
    if (!found.gpus.empty()) strobe::cuda::nvrtc_options(found.gpus[0].architecture);
  } catch (const strobe::Error& error) {
    result["problem"] = error.what();
  }
  return strdup(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).c_str());
} catch (...) {
  return nullptr;
}

char* strobe_describe_libraries() try {
  nlohmann::json result = nlohmann::json::array();
  for (const auto& [name, path, version, problem] : strobe::cuda::find_libraries()) {
    result.push_back({{"name", name}, {"path", path}, {"version", version}, {"problem", problem}});
  }
  return strdup(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).c_str());
} catch (...) {
  return nullptr;
}

void strobe_set_other_tracing(int is_tracing) {
  strobe::cuda::set_host_tracing(is_tracing < 0 ? std::nullopt : std::optional(is_tracing != 0));
}

const char* strobe_version() { return strobe::kVersion; }

const char* strobe_commit() { return strobe::kCommit; }

void strobe_free(char* text) { std::free(text); }

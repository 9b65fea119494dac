#include "ort/provider/session_config.h"

#include "base/text.h"

namespace strobe::ort {

Config session_config(const OrtSessionOptions& options) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&options, &entries));
  const auto pairs = Ort::KeyValuePairs(entries).GetKeyValuePairs();
  return {pairs.begin(), pairs.end()};
}

std::string option_prefix(std::string_view provider) { return "ep." + lower_case(provider) + "."; }

runtime::Options read_options(const Config& config, std::string_view provider) {
  const std::string prefix = option_prefix(provider);
  Config options;
  for (const auto& [key, value] : config) {
    if (key.starts_with(prefix)) options[key.substr(prefix.size())] = value;
  }
  return runtime::parse_options(options);
}

}  // namespace strobe::ort

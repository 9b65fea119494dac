#pragma once

#include <map>
#include <string>

#include "ort/api.h"
#include "runtime/options.h"

namespace strobe::ort {

using Config = std::map<std::string, std::string>;

Config session_config(const OrtSessionOptions& options);

// What ORT puts before the keys of a provider's options.
std::string option_prefix(std::string_view provider);

// Those of the provider of this name. Throws if one is unknown or bad.
runtime::Options read_options(const Config& config, std::string_view provider);

}  // namespace strobe::ort

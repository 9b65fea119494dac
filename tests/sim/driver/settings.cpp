#include "settings.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>

#include "device.h"

namespace sim::driver {
namespace {

const char* variable(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets a variable.
}

int64_t number(const char* name, int64_t fallback) {
  const char* text = variable(name);
  if (!text) return fallback;
  char* end = nullptr;
  const int64_t value = std::strtoll(text, &end, 10);
  if (end == text || *end || value < 0) {
    fault("bad setting", std::string(name) + " must be a whole number, not '" + text + "'");
  }
  return value;
}

// As in CUDA, the list ends at the first entry that names no device, and a repeat empties it.
std::vector<int> visible_devices(int count) {
  std::vector<int> visible;
  const char* text = variable("CUDA_VISIBLE_DEVICES");
  if (!text) {
    visible.resize(count);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  while (true) {
    char* end = nullptr;
    const int64_t index = std::strtoll(text, &end, 10);
    if (end == text || index < 0 || index >= count) return visible;
    if (std::ranges::count(visible, index) > 0) return {};
    visible.push_back(index);
    if (*end != ',') return visible;
    text = end + 1;
  }
}

}  // namespace

const Settings& settings() {
  static const auto* const settings = new Settings{
      .visible = visible_devices(number("STROBE_SIM_GPUS", 1)),
      .architecture = static_cast<int>(number("STROBE_SIM_ARCH", 90)),
      .driver_version = static_cast<int>(number("STROBE_SIM_DRIVER", 13000)),
      .memory = number("STROBE_SIM_MEMORY", int64_t{8} << 30),
      .freeing_waits = number("STROBE_SIM_FREE_WAITS", 1) != 0,
  };
  return *settings;
}

}  // namespace sim::driver

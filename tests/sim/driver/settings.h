#pragma once

#include <cstdint>
#include <vector>

namespace sim::driver {

// The simulated machine, read from the environment on first use.
struct Settings {
  // For each visible device, its position among all the machine's devices.
  std::vector<int> visible;
  int architecture;
  int driver_version;
  int64_t memory;
  bool freeing_waits;
};

const Settings& settings();

// The same on every device from sm_75 on.
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxBlockDepth = 64;
inline constexpr int kMaxGridWidth = 0x7fffffff;
inline constexpr int kMaxGridHeight = 65535;
inline constexpr int kMaxSharedBytes = 48 << 10;
inline constexpr int kBlockRegisters = 65536;

}  // namespace sim::driver

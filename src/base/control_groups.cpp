#include "base/control_groups.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/rounding.h"

namespace strobe {

std::optional<int64_t> number_in(const std::filesystem::path& path,
                                 std::initializer_list<std::string_view> words) {
  std::ifstream file(path);
  int64_t number = 0;
  if (words.size() == 0) return file >> number ? std::optional(number) : std::nullopt;
  std::optional<int64_t> sum;
  for (std::string word; file >> word;) {
    if (std::ranges::count(words, word) != 0 && file >> number) sum = sum.value_or(0) + number;
  }
  return sum;
}

std::vector<ControlGroup> control_groups(std::string_view controller,
                                         const std::filesystem::path& root) {
  std::vector<ControlGroup> groups;
  // A line is "number:controllers:path", and the unified hierarchy names no controllers.
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const size_t path = line.find(":/");
    std::string names = line.substr(0, path) + ",";
    std::ranges::replace(names, ':', ',');
    const bool is_unified = line.starts_with("0::/");
    if (path == std::string::npos ||
        (!is_unified && names.find("," + std::string(controller) + ",") == std::string::npos))
      continue;
    // A container may see its own group at the top, and so none of the folders below.
    std::filesystem::path folder = root / "sys/fs/cgroup" / (is_unified ? "" : controller);
    groups.push_back({folder, is_unified});
    for (const auto& name : std::filesystem::path(line.substr(path + 2)))
      groups.push_back({folder /= name, is_unified});
  }
  return groups;
}

std::optional<int64_t> core_quota(const std::filesystem::path& root) {
  std::optional<int64_t> least;
  for (const auto& [folder, is_unified] : control_groups("cpu", root)) {
    int64_t quota = 0;
    int64_t period = 0;
    if (is_unified) {
      std::ifstream(folder / "cpu.max") >> quota >> period;  // The quota may be "max".
    } else {
      quota = number_in(folder / "cpu.cfs_quota_us").value_or(0);
      period = number_in(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota <= 0 || period <= 0) continue;
    least = std::min(ceil_div(quota, period), least.value_or(quota));
  }
  return least;
}

}  // namespace strobe

#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

// Linux's limits on a container. Other systems have none of these files. `root` is for tests.
namespace strobe {

// The sum of the numbers that follow these words in a file. With no words, its first number.
std::optional<int64_t> number_in(const std::filesystem::path& path,
                                 std::initializer_list<std::string_view> words = {});

struct ControlGroup {
  std::filesystem::path folder;
  bool is_unified;
};

// The process's group for a controller such as "memory", and all above it. Some may not exist.
std::vector<ControlGroup> control_groups(std::string_view controller,
                                         const std::filesystem::path& root);

// The cores whose time the process may use, rounded up, if that is limited.
std::optional<int64_t> core_quota(const std::filesystem::path& root = "/");

}  // namespace strobe

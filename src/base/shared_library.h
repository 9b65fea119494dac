#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/path.h"

namespace strobe {

// A loaded library. It is never unloaded: its threads and callbacks may outlive any owner.
class SharedLibrary {
 public:
  // By path, or by name through the system's search. On Windows a name may hold one '*'.
  static std::optional<SharedLibrary> open(const std::filesystem::path& file);
  // Only if the process has loaded it already.
  static std::optional<SharedLibrary> find_loaded(const std::string& name);

  // Where it was loaded from.
  std::filesystem::path path() const;

  template <typename Function>
  void bind(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(symbol(name));
    require(function != nullptr, "{} lacks {}; it is too old or damaged, so install it again",
            text_of(path()), name);
  }

  // Null if it has none of that name.
  void* symbol(const char* name) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

// The file that holds this code.
std::filesystem::path own_library_path();

// ORT unloads an unregistered plugin even while its sessions are alive.
void keep_own_library_loaded();

}  // namespace strobe

#include "base/shared_library.h"

#include <dlfcn.h>
#include <link.h>

namespace strobe {

std::optional<SharedLibrary> SharedLibrary::open(const std::filesystem::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::find_loaded(const std::string& name) {
  // One that has no soname, and was opened by its path, is known only by that path.
  struct Search {
    std::string ending;
    const char* path;
  } search{"/" + name, name.c_str()};
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t, void* data) {
        Search& wanted = *static_cast<Search*>(data);
        if (!std::string_view(loaded->dlpi_name).ends_with(wanted.ending)) return 0;
        wanted.path = loaded->dlpi_name;
        return 1;
      },
      &search);
  void* handle = dlopen(search.path, RTLD_NOW | RTLD_NOLOAD);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* entry = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) == 0 ? entry->l_name : "";
}

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

std::filesystem::path own_library_path() {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(own_library_path), &info) != 0 ? info.dli_fname : "";
}

void keep_own_library_loaded() {}  // It is linked with -z nodelete.

}  // namespace strobe

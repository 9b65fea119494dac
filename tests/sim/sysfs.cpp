// Preloaded, this shows ONNX Runtime's discovery of devices the folder STROBE_SIM_SYSFS in the
// place of /sys. It includes none of libc's headers for files, whose declarations differ by
// version.

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::string redirected(std::string_view path) {
  const char* root = std::getenv("STROBE_SIM_SYSFS");  // NOLINT(concurrency-mt-unsafe)
  const bool is_of_gpus = path.starts_with("/sys/class/drm") || path.starts_with("/sys/bus/pci");
  return root != nullptr && is_of_gpus ? root + std::string(path.substr(4)) : std::string(path);
}

template <typename Result, typename... Arguments>
Result next(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// Each is exported by an assembler label, since <string> brings in some of libc's declarations.
// NOLINTBEGIN(bugprone-macro-parentheses): `Result` is a type, and the others are lists.
#define REDIRECT(Result, name, parameters, ...)                                               \
  extern "C" [[gnu::visibility("default")]] Result redirect_##name parameters __asm__(#name); \
  Result redirect_##name parameters { return next<Result>(#name, __VA_ARGS__); }
// NOLINTEND(bugprone-macro-parentheses)

REDIRECT(int, stat, (const char* path, void* status), redirected(path).c_str(), status)
REDIRECT(int, lstat, (const char* path, void* status), redirected(path).c_str(), status)
REDIRECT(int, openat, (int folder, const char* path, int flags, int mode), folder,
         redirected(path).c_str(), flags, mode)
REDIRECT(void*, opendir, (const char* path), redirected(path).c_str())
REDIRECT(void*, fopen64, (const char* path, const char* mode), redirected(path).c_str(), mode)
REDIRECT(char*, realpath, (const char* path, char* resolved), redirected(path).c_str(), resolved)

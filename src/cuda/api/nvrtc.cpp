#include "cuda/api/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "base/text.h"
#include "cuda/api/once.h"
#include "cuda/api/toolkit.h"

#define STROBE_NVRTC_FUNCTIONS(X) \
  X(Version)                      \
  X(GetErrorString)               \
  X(GetNumSupportedArchs)         \
  X(GetSupportedArchs)            \
  X(CreateProgram)                \
  X(DestroyProgram)               \
  X(CompileProgram)               \
  X(GetProgramLogSize)            \
  X(GetProgramLog)                \
  X(GetCUBINSize)                 \
  X(GetCUBIN)                     \
  X(GetPTXSize)                   \
  X(GetPTX)

namespace strobe::cuda {
namespace {

struct Nvrtc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define STROBE_MEMBER(name) decltype(&nvrtc##name) name = nullptr;
  STROBE_NVRTC_FUNCTIONS(STROBE_MEMBER)
#undef STROBE_MEMBER
  std::string version;
  std::vector<int> architectures;

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", GetErrorString(result));
  }
};

Nvrtc load_nvrtc() {
  const auto library = open_nvidia_library(Library::Nvrtc, toolkit_major());
  if (!library) fail("cannot load NVRTC; {}", install_hint(toolkit_major()));
  Nvrtc api;
#define STROBE_BIND(name) library->bind(api.name, "nvrtc" #name);
  STROBE_NVRTC_FUNCTIONS(STROBE_BIND)
#undef STROBE_BIND
  int major = 0;
  int minor = 0;
  api.check(api.Version(&major, &minor));
  api.version = fmt::format("{}.{}", major, minor);
// NVRTC opens this by name when it first compiles, and pip's copy has no path to find it by.
#ifdef _WIN32
  const std::string builtins = fmt::format("nvrtc-builtins64_{}{}.dll", major, minor);
#else
  const std::string builtins = "libnvrtc-builtins.so." + api.version;
#endif
  SharedLibrary::open(library->path().parent_path() / builtins);
  int count = 0;
  api.check(api.GetNumSupportedArchs(&count));
  api.architectures.resize(count);
  api.check(api.GetSupportedArchs(api.architectures.data()));
  return api;
}

const Nvrtc& nvrtc() { return load_once<load_nvrtc>(); }

}  // namespace

std::string nvrtc_version() { return nvrtc().version; }

std::vector<std::string> nvrtc_options(int architecture) {
  const std::vector<int>& known = nvrtc().architectures;
  const auto above = std::ranges::upper_bound(known, architecture);
  require(above != known.begin(),
          "NVRTC {} cannot compile for sm_{}; it knows {}. For older GPUs, {}", nvrtc().version,
          architecture, join(known), install_hint(12));
  const int nearest = *std::prev(above);
  return {fmt::format("-arch={}_{}", nearest == architecture ? "sm" : "compute", nearest),
          "-std=c++17",
          // A product must round alike wherever it is used: softmax subtracts a maximum from the
          // very values it was taken over, and a fused multiply-add there would not give zero.
          "--fmad=false",
          // The default, on which widening a subnormal 8-bit float relies.
          "--ftz=false",
          // Lets NVIDIA's profilers and sanitizers show source lines. It does not change the code.
          "-lineinfo", "--ptxas-options=-v"};
}

Compiled nvrtc_compile(const std::string& source, const std::vector<std::string>& options) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  api.check(api.CreateProgram(&program, source.c_str(), "strobe.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.DestroyProgram)> owner(&program,
                                                                          api.DestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    api.check(get_size(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) api.check(get(program, bytes.data()));
    return bytes;
  };

  std::vector<const char*> flags(options.size());
  std::ranges::transform(options, flags.begin(), &std::string::c_str);
  const nvrtcResult result =
      api.CompileProgram(program, static_cast<int>(flags.size()), flags.data());
  Compiled compiled{.log = fetch(api.GetProgramLogSize, api.GetProgramLog)};
  std::erase(compiled.log, '\0');
  require(result != NVRTC_ERROR_BUILTIN_OPERATION_FAILURE, "NVRTC lacks libnvrtc-builtins; {}",
          install_hint(toolkit_major()));
  require(result == NVRTC_SUCCESS, "NVRTC cannot compile a kernel ({}); please report this: {}",
          api.GetErrorString(result), compiled.log);
  compiled.image = fetch(api.GetCUBINSize, api.GetCUBIN);
  if (compiled.image.empty()) compiled.image = fetch(api.GetPTXSize, api.GetPTX);
  return compiled;
}

}  // namespace strobe::cuda

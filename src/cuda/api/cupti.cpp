#include "cuda/api/cupti.h"

#include "base/try_to.h"
#include "cuda/api/driver.h"
#include "cuda/api/once.h"
#include "cuda/api/toolkit.h"

namespace strobe::cuda {
namespace {

// Before CUDA 12.0, kernel records had another layout.
constexpr uint32_t kOldestVersion = 18;

Cupti load_cupti() {
  const SharedLibrary library = open_cupti();
  Cupti api;
#define STROBE_BIND(name) library.bind(api.name, "cupti" #name);
  STROBE_CUPTI_FUNCTIONS(STROBE_BIND)
#undef STROBE_BIND
  api.ActivityGetEnabledKinds = reinterpret_cast<decltype(api.ActivityGetEnabledKinds)>(
      library.symbol("cuptiActivityGetEnabledKinds"));
  require(api.GetVersion(&api.version) == CUPTI_SUCCESS && api.version >= kOldestVersion,
          "{} does not work; install it again", text_of(library.path()));
  return api;
}

}  // namespace

SharedLibrary open_cupti() {
  // Two copies in one process would not know of each other.
  if (const auto loaded = find_loaded_library(Library::Cupti)) return *loaded;
  // Observing another provider needs no compiler to settle the major.
  std::vector<int> majors = usable_majors();
  try_to([&] { majors = {toolkit_major()}; });
  for (const int major : majors) {
    if (const auto library = open_nvidia_library(Library::Cupti, major)) return *library;
  }
  fail("cannot find {}; {}", file_name(Library::Cupti, majors[0]), install_hint(majors[0]));
}

const Cupti& cupti() {
  driver();
  return load_once<load_cupti>();
}

void check(CUptiResult result, const char* doing) {
  if (result == CUPTI_SUCCESS) return;
  require(result != CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED,
          "another profiler owns CUPTI (error 39); stop Nsight or torch.profiler to trace kernels");
  const char* name = nullptr;
  const bool is_known = cupti().GetResultString(result, &name) == CUPTI_SUCCESS && name != nullptr;
  fail(
      "CUPTI failed to {}: {} (error {}); check that it is as new as the GPU, and the driver as "
      "new as it",
      doing, is_known ? name : "unknown", static_cast<int>(result));
}

}  // namespace strobe::cuda

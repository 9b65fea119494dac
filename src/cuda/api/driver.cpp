#include "cuda/api/driver.h"

#include "base/process.h"
#include "cuda/api/once.h"
#include "cuda/api/toolkit.h"

namespace strobe::cuda {
namespace {

constexpr int kOldestDriver = 12000;

std::string explain(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.GetErrorName(result, &name) != CUDA_SUCCESS ||
      api.GetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

Driver load_driver() {
  const std::string file = file_name(Library::Driver, 0);
  const std::optional<SharedLibrary> library = SharedLibrary::open(file);
  if (!library) fail("there is no NVIDIA driver ({}); install one to use a GPU", file);
  Driver api;
  PFN_cuDriverGetVersion_v2020 get_version = nullptr;
  library->bind(get_version, "cuDriverGetVersion");
  require(get_version(&api.version) == CUDA_SUCCESS,
          "{} is a stub and no driver; take its folder out of LD_LIBRARY_PATH",
          text_of(library->path()));
  require(api.version >= kOldestDriver,
          "the NVIDIA driver supports only CUDA {}.{}; upgrade it to 525 or newer",
          api.version / 1000, api.version % 1000 / 10);

  PFN_cuGetProcAddress_v12000 get_address = nullptr;
  library->bind(get_address, "cuGetProcAddress_v2");
  const auto find = [&](const char* name, int since) {
    void* address = nullptr;
    CUdriverProcAddressQueryResult found{};
    get_address(name, &address, since, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found);
    require(address != nullptr, "the NVIDIA driver lacks {}; install it again", name);
    return address;
  };
#define STROBE_BIND(name, since) \
  api.name = reinterpret_cast<PFN_cu##name##_v##since>(find("cu" #name, since));
  STROBE_DRIVER_FUNCTIONS(STROBE_BIND)
#undef STROBE_BIND
  if (api.version >= 12030) {
    api.StreamGetCaptureInfo_12030 =
        reinterpret_cast<PFN_cuStreamGetCaptureInfo_v12030>(find("cuStreamGetCaptureInfo", 12030));
    api.GraphNodeGetDependencies_12030 = reinterpret_cast<PFN_cuGraphNodeGetDependencies_v12030>(
        find("cuGraphNodeGetDependencies", 12030));
  }

  const CUresult result = api.Init(0);
  require(result != CUDA_ERROR_NO_DEVICE,
          "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (result != CUDA_SUCCESS) {
    fail("the NVIDIA driver does not start: {}; check nvidia-smi", explain(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  const Driver& api = load_once<load_driver>();
  static const Birth birth;
  require(birth.is_this_process(),
          "CUDA cannot be used in a process forked after Strobe was registered; start it with "
          "multiprocessing's 'spawn' method, or register Strobe after the fork");
  return api;
}

void check(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  const char* remedy =
      result == CUDA_ERROR_OUT_OF_MEMORY ? "; free GPU memory or use smaller inputs" : "";
  fail("CUDA failed to {}: {}{}", doing, explain(driver(), result), remedy);
}

}  // namespace strobe::cuda

// The two entry points that ORT looks for, and what their factories share.

#include <array>
#include <atomic>
#include <cstdio>
#include <span>
#include <string_view>

#include "base/shared_library.h"
#include "base/version.h"
#include "ort/factories.h"
#include "ort/provider/provider.h"
#include "strobe/strobe.h"

namespace strobe::ort {
namespace {

static_assert(ORT_API_VERSION == STROBE_OLDEST_ORT,
              "build with the headers of the oldest ONNX Runtime that pyproject.toml allows");

std::atomic<const char*> version_of_runtime = "";

// Every ORT has version 1 of the API, so the refusal can be made through it.
OrtStatus* refuse_old_runtime(const OrtApiBase& base) noexcept {
  std::array<char, 256> message{};
  std::snprintf(message.data(), message.size(),
                "Strobe needs ONNX Runtime 1.%d or newer, and this is %s; upgrade ONNX Runtime",
                STROBE_OLDEST_ORT, base.GetVersionString());
  return base.GetApi(1)->CreateStatus(ORT_FAIL, message.data());
}

}  // namespace

const char* runtime_version() { return version_of_runtime; }

OrtEpFactory make_plain_factory() noexcept {
  OrtEpFactory factory{};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Strobe"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return kSemanticVersion; };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  factory.CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*,
                                         const OrtKeyValuePairs*,
                                         OrtSyncStreamImpl** stream) noexcept -> OrtStatus* {
    *stream = nullptr;
    return nullptr;
  };
  return factory;
}

}  // namespace strobe::ort

extern "C" STROBE_API OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* base,
                                                   const OrtLogger*, OrtEpFactory** factories,
                                                   size_t most, size_t* count) noexcept {
  const OrtApi* api = base->GetApi(STROBE_OLDEST_ORT);
  if (api == nullptr) return strobe::ort::refuse_old_runtime(*base);
  Ort::InitApi(api);
  strobe::ort::version_of_runtime = base->GetVersionString();
  return strobe::ort::guarded([&] {
    strobe::keep_own_library_loaded();
    static std::array all{strobe::ort::make_gpu_factory(), strobe::ort::make_cpu_factory(),
                          strobe::ort::make_observer_factory()};
    static OrtEpFactory for_genai = strobe::ort::make_genai_factory();
    const bool is_for_genai =
        name != nullptr && std::string_view(name) == strobe::ort::kGenaiProvider;
    const auto chosen = is_for_genai ? std::span(&for_genai, 1) : std::span<OrtEpFactory>(all);
    strobe::require(most >= chosen.size(), "ONNX Runtime has no room for Strobe's factories");
    for (*count = 0; *count < chosen.size(); ++*count) factories[*count] = &chosen[*count];
  });
}

// Factories are static: ORT releases them on unregistering, yet live sessions go on using them.
extern "C" STROBE_API OrtStatus* ReleaseEpFactory(OrtEpFactory*) noexcept { return nullptr; }

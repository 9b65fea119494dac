// onnxruntime-genai keeps a model's cache on the host unless it knows the provider's name. Under
// WebGPU's name it asks only for what any plugin has: ORT's allocator and copies, for the first GPU
// of no vendor. So this offers that GPU under that name. Its sessions get the usual provider.

#include <algorithm>

#include "base/error.h"
#include "ort/factories.h"
#include "ort/gpu/memory.h"
#include "ort/gpu/provider.h"
#include "ort/provider/session_config.h"

namespace strobe::ort {
namespace {

Ort::SessionOptions with_our_name(const OrtSessionOptions& given) {
  const std::string theirs = option_prefix(kGenaiProvider);
  const std::string ours = option_prefix(kGpuProvider);
  Ort::SessionOptions options = Ort::ConstSessionOptions(&given).Clone();
  for (const auto& [key, value] : session_config(given)) {
    if (!key.starts_with(theirs)) continue;
    options.AddConfigEntry((ours + key.substr(theirs.size())).c_str(), value.c_str());
  }
  return options;
}

}  // namespace

OrtEpFactory make_genai_factory() noexcept {
  static const OrtEpFactory gpu = make_gpu_factory();
  OrtEpFactory factory = gpu;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kGenaiProvider; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                   size_t count, OrtEpDevice** offers, size_t most,
                                   size_t* offered) noexcept {
    return guarded([&] {
      const auto& [gpus, problem] = cuda::find_gpus();
      // Otherwise genai would go on to look for the real WebGPU provider.
      require(!gpus.empty(), "Strobe has no GPU to offer as {}: {}", kGenaiProvider, problem);
      Ort::ThrowOnError(gpu.GetSupportedDevices(self, devices, count, offers,
                                                std::min<size_t>(most, 1), offered));
      if (*offered == 0) return;
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(
          offers[0], memory_info_of(gpus.front(), MemoryKind::OfNoVendor)));
    });
  };
  factory.CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                        const OrtKeyValuePairs* const* metadata, size_t count,
                        const OrtSessionOptions* options, const OrtLogger* logger,
                        OrtEp** provider) noexcept {
    return guarded([&] {
      Ort::ThrowOnError(
          gpu.CreateEp(self, devices, metadata, count, with_our_name(*options), logger, provider));
    });
  };
  return factory;
}

}  // namespace strobe::ort

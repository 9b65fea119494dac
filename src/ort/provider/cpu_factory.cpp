#include <span>

#include "cpu/backend.h"
#include "cuda/preview.h"
#include "ort/factories.h"
#include "ort/provider/provider.h"

namespace strobe::ort {
namespace {

constexpr const char* kCpuProvider = "StrobeCpuExecutionProvider";

size_t offer_cpu(OrtEpFactory* factory, std::span<const OrtHardwareDevice* const> devices,
                 std::span<OrtEpDevice*> offers) {
  for (const OrtHardwareDevice* device : devices) {
    if (offers.empty() || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) {
      continue;
    }
    Ort::ThrowOnError(
        Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offers.data()));
    return 1;
  }
  return 0;
}

std::shared_ptr<runtime::Session> make_cpu_session(const runtime::Options& options,
                                                   const Provider::Warn& warn) {
  return std::make_shared<runtime::Session>(
      options, cpu::make_backend(options),
      options.plan_for_arch != 0 ? cuda::make_preview(options, warn) : runtime::Preview{});
}

}  // namespace

OrtEpFactory make_cpu_factory() noexcept {
  OrtEpFactory factory = make_plain_factory();
  factory.GetName = [](const OrtEpFactory*) noexcept { return kCpuProvider; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                   size_t count, OrtEpDevice** offers, size_t most,
                                   size_t* offered) noexcept {
    return guarded([&] { *offered = offer_cpu(self, {devices, count}, {offers, most}); });
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] {
      auto made = std::make_unique<Provider>(kCpuProvider, *logger);
      made->start(*options, make_cpu_session);
      *provider = made.release();
    });
  };
  factory.ValidateCompiledModelCompatibilityInfo =
      [](OrtEpFactory*, const OrtHardwareDevice* const*, size_t, const char* text,
         OrtCompiledModelCompatibility* verdict) noexcept {
        return guarded(
            [&] { *verdict = compatibility(text, {cpu::make_backend({})->signature()}); });
      };
  return factory;
}

}  // namespace strobe::ort

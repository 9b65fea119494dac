#include "ort/gpu/stream_sharing.h"

#include <algorithm>
#include <array>

#include "base/shared_library.h"
#include "ort/api.h"
#include "ort/gpu/memory.h"

namespace strobe::ort {
namespace {

#ifdef _WIN32
constexpr const char* kProviderFile = "onnxruntime_providers_{}.dll";
#else
constexpr const char* kProviderFile = "libonnxruntime_providers_{}.so";
#endif

thread_local std::shared_ptr<const std::atomic<bool>> latest_yield;

// ORT loads each of these when a session first asks for it.
bool has_built_in_gpu_provider() {
  return std::ranges::any_of(
      std::array{"cuda", "tensorrt", "nv_tensorrt_rtx"}, [](const char* name) {
        return SharedLibrary::find_loaded(fmt::format(fmt::runtime(kProviderFile), name))
            .has_value();
      });
}

bool has_other_gpu_plugin() {
  const Ort::Env environment;  // There is one for the process, so this only refers to it.
  return std::ranges::any_of(environment.GetEpDevices(), [](const Ort::ConstEpDevice& device) {
    return device.Device().Type() == OrtHardwareDeviceType_GPU &&
           device.Device().VendorId() == kNvidia && std::string_view(device.EpVendor()) != "Strobe";
  });
}

}  // namespace

bool has_other_gpu_provider() { return has_built_in_gpu_provider() || has_other_gpu_plugin(); }

YieldedStreams::YieldedStreams() { latest_yield.reset(); }

void YieldedStreams::begin() {
  *is_on_ = true;
  latest_yield = is_on_;
}

void YieldedStreams::end() { is_on_->store(false, std::memory_order_relaxed); }

bool YieldedStreams::on_this_thread() noexcept { return latest_yield && *latest_yield; }

}  // namespace strobe::ort

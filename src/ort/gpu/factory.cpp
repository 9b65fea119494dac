#include <algorithm>
#include <span>

#include "base/text.h"
#include "cuda/api/nvrtc.h"
#include "cuda/backend.h"
#include "ort/factories.h"
#include "ort/gpu/memory.h"
#include "ort/gpu/provider.h"
#include "ort/gpu/stream.h"
#include "ort/gpu/stream_sharing.h"
#include "ort/gpu/transfer.h"

namespace strobe::ort {
namespace {

constexpr const char* kOrdinalKey = "device_id";
// Python's providers=[...] compares the option device_id with this key, or else with the hardware's
// own id, which for a card that ORT discovered is its PCI product's.
constexpr const char* kOrdinalKeyOfOrt = "cuda_device_id";

// Null where ORT's discovery gives none, as on Windows.
const char* bus_of(const OrtHardwareDevice* device) {
  return Ort::ConstHardwareDevice(device).Metadata().GetValue("pci_bus_id");
}

bool is_on_bus(const OrtHardwareDevice* device, const std::string& pci_bus_id) {
  return bus_of(device) != nullptr && lower_case(bus_of(device)) == lower_case(pci_bus_id);
}

// The driver says which GPUs there are. ORT's own discovery knows nothing of CUDA_VISIBLE_DEVICES
// and misses cards on some servers, so a card that it lacks gets a description of ours.
const OrtHardwareDevice* hardware_of(const cuda::Gpu& gpu,
                                     std::span<const OrtHardwareDevice* const> known) {
  for (const OrtHardwareDevice* device : known) {
    if (is_on_bus(device, gpu.pci_bus_id)) return device;
  }
  static auto& made = *new std::map<int, OrtHardwareDevice*>;  // Sessions may outlive the factory.
  OrtHardwareDevice*& device = made[gpu.ordinal];
  if (device == nullptr) {
    // PREFER_GPU takes a discrete one first, and ORT's discovery calls all of NVIDIA's so.
    const Ort::KeyValuePairs metadata(
        {{"pci_bus_id", gpu.pci_bus_id}, {"Description", gpu.name}, {"Discrete", "1"}});
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(
        OrtHardwareDeviceType_GPU, kNvidia, gpu.ordinal, "NVIDIA", metadata, &device));
  }
  return device;
}

void offer_gpus(OrtEpFactory* factory, std::span<const OrtHardwareDevice* const> known,
                std::span<OrtEpDevice*> offers, size_t& offered) {
  offered = 0;
  for (const cuda::Gpu& gpu : cuda::find_gpus().gpus) {
    if (offered == offers.size()) break;
    const std::string ordinal = std::to_string(gpu.ordinal);
    const Ort::KeyValuePairs metadata({{kOrdinalKey, ordinal},
                                       {kOrdinalKeyOfOrt, ordinal},
                                       {"name", gpu.name},
                                       {"architecture", fmt::format("sm_{}", gpu.architecture)}});

    Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(factory, hardware_of(gpu, known), metadata,
                                                     nullptr, &offers[offered]));
    OrtEpDevice* offer = offers[offered++];
    for (const MemoryKind kind : {MemoryKind::Device, MemoryKind::Pinned}) {
      Ort::ThrowOnError(
          Ort::GetEpApi().EpDevice_AddAllocatorInfo(offer, memory_info_of(gpu, kind)));
    }
  }
}

const cuda::Gpu& gpu_number(size_t ordinal) { return cuda::find_gpus().gpus.at(ordinal); }

void explain_incompatibility(const OrtHardwareDevice* device,
                             OrtDeviceEpIncompatibilityDetails* details) {
  const auto answer = [&](OrtDeviceEpIncompatibilityReason reason, const std::string& notes) {
    Ort::ThrowOnError(Ort::GetEpApi().DeviceEpIncompatibilityDetails_SetDetails(details, reason, 0,
                                                                                notes.c_str()));
  };
  const Ort::ConstHardwareDevice hardware(device);
  const auto& [gpus, problem] = cuda::find_gpus();
  if (hardware.Type() != OrtHardwareDeviceType_GPU || hardware.VendorId() != kNvidia) {
    return answer(OrtDeviceEpIncompatibility_DEVICE_INCOMPATIBLE,
                  "it is not an NVIDIA GPU" + (problem.empty() ? "" : ", and " + problem));
  }
  if (gpus.empty()) return answer(OrtDeviceEpIncompatibility_DRIVER_INCOMPATIBLE, problem);
  const auto gpu = std::ranges::find_if(gpus, [&](const cuda::Gpu& each) {
    return bus_of(device) == nullptr || is_on_bus(device, each.pci_bus_id);
  });
  if (gpu == gpus.end()) {
    return answer(OrtDeviceEpIncompatibility_DEVICE_INCOMPATIBLE,
                  "the NVIDIA driver does not offer this GPU; check CUDA_VISIBLE_DEVICES");
  }
  try {
    cuda::nvrtc_options(gpu->architecture);
  } catch (const Error& error) {
    answer(OrtDeviceEpIncompatibility_MISSING_DEPENDENCY, error.what());
  }
}

}  // namespace

OrtEpFactory make_gpu_factory() noexcept {
  OrtEpFactory factory = make_plain_factory();
  factory.GetName = [](const OrtEpFactory*) noexcept { return kGpuProvider; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                   size_t count, OrtEpDevice** offers, size_t most,
                                   size_t* offered) noexcept {
    return guarded([&] { offer_gpus(self, {devices, count}, {offers, most}, *offered); });
  };
  // A session runs on one GPU, so of several it takes the first.
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const* metadata, size_t,
                        const OrtSessionOptions* options, const OrtLogger* logger,
                        OrtEp** provider) noexcept {
    return guarded([&] {
      const cuda::Gpu& gpu =
          gpu_number(std::stoul(Ort::GetApi().GetKeyValue(metadata[0], kOrdinalKey)));
      *provider = make_gpu_provider(gpu, *options, *logger).release();
    });
  };
  // For tensors that belong to no session.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept {
    return guarded([&] {
      const cuda::Gpu& gpu = gpu_number(Ort::ConstMemoryInfo(memory).GetDeviceId());
      const auto pool = std::make_shared<cuda::Pool>(gpu, cuda::Pool::Kind::Device, 0);
      *allocator = make_allocator(memory, pool, [pool] { pool->trim(); });
    });
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    release_allocator(allocator);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return guarded([&] { *transfer = make_data_transfer(); });
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept {
    return !YieldedStreams::on_this_thread();
  };
  factory.CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice* memory,
                                         const OrtKeyValuePairs*,
                                         OrtSyncStreamImpl** stream) noexcept {
    return guarded([&] {
      *stream = make_sync_stream(
          cuda::Stream::create(gpu_number(Ort::GetEpApi().MemoryDevice_GetDeviceId(memory))));
    });
  };
  factory.ValidateCompiledModelCompatibilityInfo =
      [](OrtEpFactory*, const OrtHardwareDevice* const* devices, size_t count, const char* text,
         OrtCompiledModelCompatibility* verdict) noexcept {
        return guarded([&] {
          std::vector<std::string> signatures;
          for (const cuda::Gpu& gpu : cuda::find_gpus().gpus) {
            if (count > 0 && is_on_bus(devices[0], gpu.pci_bus_id))
              signatures.push_back(cuda::signature_of(gpu));
          }
          *verdict = compatibility(text, signatures);
        });
      };
  factory.GetHardwareDeviceIncompatibilityDetails =
      [](OrtEpFactory*, const OrtHardwareDevice* device,
         OrtDeviceEpIncompatibilityDetails* details) noexcept {
        return guarded([&] { explain_incompatibility(device, details); });
      };
  return factory;
}

}  // namespace strobe::ort

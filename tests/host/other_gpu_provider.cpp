// A stand-in for ORT's CUDA provider, which cannot run on the simulated GPU. Like it, it shares the
// GPU's memory with Strobe, never waits in a kernel, and can use only streams that it made itself.
// It has Identity and ai.onnx.ml.Scaler, both as copies.

#define ORT_API_MANUAL_INIT
#include <cuda.h>
#include <onnxruntime_cxx_api.h>

#include <limits>
#include <mutex>
#include <set>
#include <strobe/kit/profiler.hpp>

namespace {

constexpr const char* kName = "CUDAExecutionProvider";
constexpr uint32_t kNvidia = 0x10DE;

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

// Runs a callback's body in the GPU's context.
template <typename Body>
OrtStatus* on_gpu(const Body& body) noexcept {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent(context);
  OrtStatus* status = strobe::kit::guarded(Ort::GetApi(), body);
  cuCtxPopCurrent(&context);
  return status;
}

struct OwnStreams {
  std::mutex mutex;
  std::set<void*> handles;
};

OwnStreams& own_streams() {
  static auto& streams = *new OwnStreams;
  return streams;
}

const OrtMemoryInfo* device_memory() {
  static const auto& info =
      *new Ort::MemoryInfo("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, 0,
                           OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
  return info;
}

// For ORT, which gives it back to a Release.
template <typename Made, typename... Arguments>
Made* make(Arguments... arguments) {
  return new Made{arguments...};
}

bool is_on_gpu(const OrtMemoryDevice* memory) {
  return Ort::GetApi().GetEpApi()->MemoryDevice_GetDeviceType(memory) ==
         OrtMemoryInfoDeviceType_GPU;
}

void copy(const OrtValue* from, OrtValue* to, void* handle) {
  auto* stream = static_cast<CUstream>(handle);
  const size_t bytes = Ort::ConstValue(from).GetTensorSizeInBytes();
  const void* source = Ort::ConstValue(from).GetTensorRawData();
  void* target = Ort::UnownedValue(to).GetTensorMutableRawData();
  const auto address = [](const void* data) { return reinterpret_cast<CUdeviceptr>(data); };
  const bool reads_gpu = is_on_gpu(Ort::GetEpApi().Value_GetMemoryDevice(from));
  const bool writes_gpu = is_on_gpu(Ort::GetEpApi().Value_GetMemoryDevice(to));
  check(!reads_gpu    ? cuMemcpyHtoDAsync(address(target), source, bytes, stream)
        : !writes_gpu ? cuMemcpyDtoHAsync(target, address(source), bytes, stream)
                      : cuMemcpyDtoDAsync(address(target), address(source), bytes, stream));
  if (!reads_gpu || !writes_gpu || stream == nullptr) check(cuStreamSynchronize(stream));
}

OrtStatus* make_kernel(void*, const OrtKernelInfo*, OrtKernelImpl** made) noexcept {
  return on_gpu([&] {
    *made = make<OrtKernelImpl>(uint32_t{ORT_API_VERSION});
    (*made)->Release = [](OrtKernelImpl* self) noexcept { delete self; };
    (*made)->Compute = [](OrtKernelImpl*, OrtKernelContext* raw) noexcept {
      return on_gpu([&] {
        const Ort::KernelContext context(raw);
        const std::scoped_lock lock(own_streams().mutex);
        if (!own_streams().handles.contains(context.GetGPUComputeStream())) {
          throw std::runtime_error("the CUDA provider was given a stream that is not its own");
        }
        const Ort::ConstValue x = context.GetInput(0);
        copy(x, context.GetOutput(0, x.GetTensorTypeAndShapeInfo().GetShape()),
             context.GetGPUComputeStream());
      });
    };
  });
}

struct Provider : OrtEp {
  Provider() : OrtEp{.ort_version_supported = ORT_API_VERSION} {
    for (const std::string_view op : {"Identity", "Scaler", "MemcpyFromHost", "MemcpyToHost"}) {
      Ort::KernelDefBuilder definition;
      definition.SetOperatorType(std::string(op).c_str())
          .SetDomain(op == "Scaler" ? "ai.onnx.ml" : "")
          .SetSinceVersion(1, std::numeric_limits<int>::max() - 1)
          .SetExecutionProvider(kName);
      if (op == "MemcpyFromHost") definition.SetInputMemType(0, OrtMemTypeCPUInput);
      if (op == "MemcpyToHost") definition.SetOutputMemType(0, OrtMemTypeCPUOutput);
      Ort::ThrowOnError(kernels.AddKernel(definition.Build(), make_kernel, nullptr));
    }
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** found) noexcept -> OrtStatus* {
      *found = static_cast<Provider*>(self)->kernels;
      return nullptr;
    };
    GetCapability = [](OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      return on_gpu([&] {
        for (const Ort::ConstNode& node : Ort::ConstGraph(graph).GetNodes()) {
          const std::string op = node.GetOperatorType();
          if (op != "Identity" && op != "Scaler") continue;
          Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddSingleNode(support, node));
        }
      });
    };
  }

  Ort::KernelRegistry kernels;
};

struct Notification : OrtSyncNotificationImpl {
  using Self = OrtSyncNotificationImpl*;
  explicit Notification(CUstream of) : OrtSyncNotificationImpl{ORT_API_VERSION}, stream(of) {
    Release = [](Self self) noexcept { delete static_cast<Notification*>(self); };
    Activate = [](Self) noexcept -> OrtStatus* { return nullptr; };
    WaitOnHost = [](Self self) noexcept {
      return on_gpu([&] { check(cuStreamSynchronize(static_cast<Notification*>(self)->stream)); });
    };
    WaitOnDevice = [](Self self, OrtSyncStream*) noexcept { return self->WaitOnHost(self); };
  }

  CUstream stream;
};

struct Stream : OrtSyncStreamImpl {
  using Self = OrtSyncStreamImpl*;
  static CUstream handle_of(Self self) { return static_cast<Stream*>(self)->handle; }

  Stream() : OrtSyncStreamImpl{ORT_API_VERSION} {
    check(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
    const std::scoped_lock lock(own_streams().mutex);
    own_streams().handles.insert(handle);
    Release = [](Self self) noexcept {
      const Ort::Status ignored(on_gpu([&] { cuStreamDestroy(handle_of(self)); }));
      delete static_cast<Stream*>(self);
    };
    GetHandle = [](Self self) noexcept -> void* { return handle_of(self); };
    CreateNotification = [](Self self, OrtSyncNotificationImpl** made) noexcept {
      return on_gpu([&] { *made = make<Notification>(handle_of(self)); });
    };
    OnSessionRunEnd = Flush = [](Self self) noexcept {
      return on_gpu([&] { check(cuStreamSynchronize(handle_of(self))); });
    };
  }

  CUstream handle = nullptr;
};

OrtAllocator make_allocator() {
  OrtAllocator allocator{.version = ORT_API_VERSION};
  allocator.Reserve = allocator.Alloc = [](OrtAllocator*, size_t bytes) {
    CUdeviceptr address = 0;
    const Ort::Status ignored(on_gpu([&] { cuMemAlloc(&address, bytes); }));
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  };
  allocator.Free = [](OrtAllocator*, void* address) {
    const Ort::Status ignored(on_gpu([&] { cuMemFree(reinterpret_cast<CUdeviceptr>(address)); }));
  };
  allocator.Info = [](const OrtAllocator*) { return device_memory(); };
  return allocator;
}

OrtDataTransferImpl make_transfer() {
  OrtDataTransferImpl transfer{.ort_version_supported = ORT_API_VERSION};
  transfer.Release = [](OrtDataTransferImpl*) noexcept {};
  transfer.CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                        const OrtMemoryDevice* to) noexcept {
    return is_on_gpu(from) || is_on_gpu(to);
  };
  transfer.CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to,
                            OrtSyncStream** streams, size_t count) noexcept {
    return on_gpu([&] {
      for (size_t i = 0; i < count; ++i) {
        const bool has_stream = streams != nullptr && streams[i] != nullptr;
        copy(from[i], to[i], has_stream ? Ort::GetApi().SyncStream_GetHandle(streams[i]) : nullptr);
      }
    });
  };
  return transfer;
}

void offer_gpu(OrtEpFactory* factory, OrtEpDevice** offer) {
  const OrtEpApi& api = Ort::GetEpApi();
  OrtHardwareDevice* gpu = nullptr;
  Ort::ThrowOnError(
      api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia, 0, "NVIDIA", nullptr, &gpu));
  Ort::ThrowOnError(api.CreateEpDevice(factory, gpu, nullptr, nullptr, offer));
  Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(*offer, device_memory()));
}

OrtEpFactory make_factory() {
  static OrtAllocator allocator = make_allocator();
  static OrtDataTransferImpl transfer = make_transfer();
  OrtEpFactory factory{.ort_version_supported = ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Other"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const*, size_t,
                                   OrtEpDevice** offers, size_t, size_t* offered) noexcept {
    *offered = 1;
    return on_gpu([&] { offer_gpu(self, offers); });
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions*,
                        const OrtLogger*, OrtEp** provider) noexcept {
    return on_gpu([&] { *provider = make<Provider>(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* self) noexcept {
    delete static_cast<Provider*>(self);
  };
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** made) noexcept {
    return on_gpu([&] { *made = &allocator; });
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept {
    return on_gpu([&] { *made = &transfer; });
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return true; };
  factory.CreateSyncStreamForDevice =
      [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
         OrtSyncStreamImpl** made) noexcept { return on_gpu([&] { *made = make<Stream>(); }); };
  return factory;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t, size_t* count) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  cuInit(0);
  static OrtEpFactory factory = make_factory();
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
#pragma GCC visibility pop

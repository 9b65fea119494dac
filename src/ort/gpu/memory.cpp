#include "ort/gpu/memory.h"

#include "base/host_memory.h"
#include "base/transformed.h"
#include "cuda/runtime/copies.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {
namespace {

class Allocator : public OrtAllocator {
 public:
  Allocator(std::shared_ptr<cuda::Pool> pool, std::function<void()> shrink)
      : OrtAllocator{},
        pool_(std::move(pool)),
        shrink_(std::move(shrink)),
        info_(memory_info_of(pool_->gpu())) {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, size_t bytes) noexcept { return of(self).take(bytes, nullptr); };
    Reserve = Alloc;
    AllocOnStream = [](OrtAllocator* self, size_t bytes, OrtSyncStream* stream) noexcept {
      return of(self).take(bytes, stream);
    };
    Free = [](OrtAllocator* self, void* address) noexcept {
      of(self).pool_->give_back(static_cast<std::byte*>(address));
    };
    Shrink = [](OrtAllocator* self) noexcept { return guarded(of(self).shrink_); };
    Info = [](const OrtAllocator* self) noexcept {
      return static_cast<const Allocator*>(self)->info_;
    };
  }

 private:
  static Allocator& of(OrtAllocator* self) { return *static_cast<Allocator*>(self); }

  void* take(size_t bytes, OrtSyncStream* stream) noexcept {
    void* address = nullptr;
    bool is_foreign = false;  // Another provider's kernels would follow a marked address.
    OrtStatus* failure = guarded([&] {
      const auto user =
          stream != nullptr
              ? cuda::Stream::of(pool_->gpu(), Ort::GetApi().SyncStream_GetHandle(stream))
              : nullptr;
      is_foreign = user && !user->is_managed();
      if (bytes == 0) return;
      address = is_foreign ? pool_->take_for_foreign(static_cast<int64_t>(bytes), user->handle())
                           : pool_->take(static_cast<int64_t>(bytes), user.get());
    });
    return failure != nullptr ? failed_allocation(failure, stream != nullptr && !is_foreign)
                              : address;
  }

  std::shared_ptr<cuda::Pool> pool_;
  std::function<void()> shrink_;
  const OrtMemoryInfo* info_;
};

// Null for memory that is not ours.
const cuda::Gpu* gpu_of(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  const std::vector<cuda::Gpu>& gpus = cuda::find_gpus().gpus;
  const uint32_t ordinal = api.MemoryDevice_GetDeviceId(memory);
  // The CPU-only package gives no vendor to a pointer that is bound as "cuda".
  const uint32_t vendor = api.MemoryDevice_GetVendorId(memory);
  const bool is_ours = api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
                       api.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_DEFAULT &&
                       (vendor == kNvidia || vendor == 0) && ordinal < gpus.size();
  return is_ours ? &gpus[ordinal] : nullptr;
}

bool can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) {
  const auto is_host = [](const OrtMemoryDevice* memory) {
    return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
  };
  if (gpu_of(from) == nullptr) return is_host(from) && gpu_of(to) != nullptr;
  return is_host(to) || gpu_of(from) == gpu_of(to);
}

}  // namespace

const OrtMemoryInfo* memory_info_of(const cuda::Gpu& gpu) {
  // An alignment of 0 is what tensors from DLPack have; with any other, ORT would copy them.
  static const auto& infos = *new auto(transformed(cuda::find_gpus().gpus, [](const auto& each) {
    return Ort::MemoryInfo("Strobe", OrtMemoryInfoDeviceType_GPU, kNvidia, each.ordinal,
                           OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
  }));
  return infos[gpu.ordinal];
}

OrtAllocator* make_allocator(std::shared_ptr<cuda::Pool> pool, std::function<void()> shrink) {
  return new Allocator(std::move(pool), std::move(shrink));
}

void release_allocator(OrtAllocator* allocator) { delete static_cast<Allocator*>(allocator); }

void copy_tensor(const OrtValue* from, OrtValue* to, void* stream_handle) {
  const cuda::Gpu* source = gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(from));
  const cuda::Gpu* target = gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(to));
  require(source != nullptr || target != nullptr, "internal error: a copy that is not for a GPU");
  const cuda::Gpu& gpu = source != nullptr ? *source : *target;
  const auto bytes = static_cast<int64_t>(Ort::ConstValue(from).GetTensorSizeInBytes());
  if (target == nullptr) {
    const std::span range(data_of(to), bytes);
    secure_host_memory({&range, 1});
  }
  // With no stream the copy must follow all earlier work, and be complete on return.
  if (stream_handle == nullptr) cuda::Stream::wait_for_all(gpu);
  const std::shared_ptr<cuda::Stream> stream = cuda::Stream::of(gpu, stream_handle);
  const auto copy = source == nullptr   ? cuda::copy_to_device
                    : target == nullptr ? cuda::copy_to_host
                                        : cuda::copy_on_device;
  copy(*stream, data_of(to), data_of(from), bytes);
  if (!stream->is_managed() || target == nullptr) stream->finish();
}

OrtDataTransferImpl* make_data_transfer() {
  auto transfer = std::make_unique<OrtDataTransferImpl>();
  transfer->ort_version_supported = ORT_API_VERSION;
  transfer->Release = [](OrtDataTransferImpl* self) noexcept { delete self; };
  transfer->CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                         const OrtMemoryDevice* to) noexcept {
    bool can = false;
    const Ort::Status ignored(guarded([&] { can = can_copy(from, to); }));
    return can;
  };
  transfer->CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to,
                             OrtSyncStream** streams, size_t count) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i) {
        OrtSyncStream* stream = streams != nullptr ? streams[i] : nullptr;
        copy_tensor(from[i], to[i],
                    stream != nullptr ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr);
      }
    });
  };
  return transfer.release();
}

}  // namespace strobe::ort

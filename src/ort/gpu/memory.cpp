#include "ort/gpu/memory.h"

#include <array>

#include "base/transformed.h"
#include "cuda/runtime/copies.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {
namespace {

class Allocator : public OrtAllocator {
 public:
  Allocator(MemoryKind kind, std::shared_ptr<cuda::Pool> pool, std::function<void()> shrink)
      : OrtAllocator{},
        kind_(kind),
        pool_(std::move(pool)),
        shrink_(std::move(shrink)),
        info_(memory_info_of(pool_->gpu(), kind)) {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, size_t bytes) noexcept { return of(self).take(bytes, nullptr); };
    Reserve = Alloc;
    // The host may write to pinned memory at once, so no stream's order makes a block safe.
    if (kind != MemoryKind::Pinned) {
      AllocOnStream = [](OrtAllocator* self, size_t bytes, OrtSyncStream* stream) noexcept {
        return of(self).take(bytes, stream);
      };
    }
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
      if (stream == nullptr && kind_ == MemoryKind::OfNoVendor) {
        address = take_zeros(static_cast<int64_t>(bytes));
        return;
      }
      address = is_foreign ? pool_->take_for_foreign(static_cast<int64_t>(bytes), user->handle())
                           : pool_->take(static_cast<int64_t>(bytes), user.get());
    });
    return failure != nullptr ? failed_allocation(failure, stream != nullptr && !is_foreign)
                              : address;
  }

  // WebGPU's new buffers hold zeros, so onnxruntime-genai does not clear its cache, and yet may
  // attend to a place in it that it has not written.
  std::byte* take_zeros(int64_t bytes) {
    std::byte* address = pool_->take(bytes, nullptr);
    try {
      const std::shared_ptr<cuda::Stream> stream = cuda::Stream::of(pool_->gpu(), nullptr);
      cuda::fill_with_zeros(*stream, address, bytes);
      stream->wait();
    } catch (...) {
      pool_->give_back(address);
      throw;
    }
    return address;
  }

  MemoryKind kind_;
  std::shared_ptr<cuda::Pool> pool_;
  std::function<void()> shrink_;
  const OrtMemoryInfo* info_;
};

// An alignment of 0 is what tensors from DLPack have; with any other, ORT would copy them.
Ort::MemoryInfo make_memory_info(const cuda::Gpu& gpu, MemoryKind kind) {
  const bool is_pinned = kind == MemoryKind::Pinned;
  return {is_pinned ? "StrobePinned" : "Strobe",
          OrtMemoryInfoDeviceType_GPU,
          kind == MemoryKind::OfNoVendor ? 0 : kNvidia,
          static_cast<uint32_t>(gpu.ordinal),
          is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT,
          0,
          OrtDeviceAllocator};
}

}  // namespace

const OrtMemoryInfo* memory_info_of(const cuda::Gpu& gpu, MemoryKind kind) {
  static const auto& infos = *new auto(transformed(cuda::find_gpus().gpus, [](const auto& each) {
    return std::array{make_memory_info(each, MemoryKind::Device),
                      make_memory_info(each, MemoryKind::Pinned),
                      make_memory_info(each, MemoryKind::OfNoVendor)};
  }));
  return infos[gpu.ordinal][static_cast<size_t>(kind)];
}

OrtAllocator* make_allocator(const OrtMemoryInfo* memory, std::shared_ptr<cuda::Pool> pool,
                             std::function<void()> shrink) {
  const Ort::ConstMemoryInfo info(memory);
  if (info.GetDeviceMemoryType() == OrtDeviceMemoryType_DEFAULT) {
    const MemoryKind kind = info.GetVendorId() == 0 ? MemoryKind::OfNoVendor : MemoryKind::Device;
    return new Allocator(kind, std::move(pool), std::move(shrink));
  }
  cuda::Pool& pinned = cuda::pinned_pool(pool->gpu());
  return new Allocator(MemoryKind::Pinned, pinned.shared_from_this(), [&pinned] { pinned.trim(); });
}

void release_allocator(OrtAllocator* allocator) { delete static_cast<Allocator*>(allocator); }

}  // namespace strobe::ort

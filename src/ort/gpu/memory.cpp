#include "ort/gpu/memory.h"

#include <array>

#include "base/transformed.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {
namespace {

class Allocator : public OrtAllocator {
 public:
  Allocator(MemoryKind kind, std::shared_ptr<cuda::Pool> pool, std::function<void()> shrink)
      : OrtAllocator{},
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

// An alignment of 0 is what tensors from DLPack have; with any other, ORT would copy them.
Ort::MemoryInfo describe(const cuda::Gpu& gpu, MemoryKind kind) {
  const bool is_pinned = kind == MemoryKind::Pinned;
  return {is_pinned ? "StrobePinned" : "Strobe",
          OrtMemoryInfoDeviceType_GPU,
          kNvidia,
          static_cast<uint32_t>(gpu.ordinal),
          is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT,
          0,
          OrtDeviceAllocator};
}

}  // namespace

const OrtMemoryInfo* memory_info_of(const cuda::Gpu& gpu, MemoryKind kind) {
  static const auto& infos = *new auto(transformed(cuda::find_gpus().gpus, [](const auto& each) {
    return std::array{describe(each, MemoryKind::Device), describe(each, MemoryKind::Pinned)};
  }));
  return infos[gpu.ordinal][static_cast<size_t>(kind)];
}

OrtAllocator* make_allocator(const OrtMemoryInfo* memory, std::shared_ptr<cuda::Pool> pool,
                             std::function<void()> shrink) {
  if (Ort::ConstMemoryInfo(memory).GetDeviceMemoryType() == OrtDeviceMemoryType_DEFAULT) {
    return new Allocator(MemoryKind::Device, std::move(pool), std::move(shrink));
  }
  cuda::Pool& pinned = cuda::pinned_pool(pool->gpu());
  return new Allocator(MemoryKind::Pinned, pinned.shared_from_this(), [&pinned] { pinned.trim(); });
}

void release_allocator(OrtAllocator* allocator) { delete static_cast<Allocator*>(allocator); }

}  // namespace strobe::ort

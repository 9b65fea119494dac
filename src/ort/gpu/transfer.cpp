#include "ort/gpu/transfer.h"

#include <cstring>

#include "base/host_memory.h"
#include "cuda/runtime/copies.h"
#include "ort/gpu/memory.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {
namespace {

struct Place {
  // Null for plain host memory, and for a device that is not ours.
  const cuda::Gpu* gpu;
  bool is_on_host;
};

Place place_of(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryInfoDeviceType type = api.MemoryDevice_GetDeviceType(memory);
  if (type != OrtMemoryInfoDeviceType_GPU) return {nullptr, type == OrtMemoryInfoDeviceType_CPU};
  const std::vector<cuda::Gpu>& gpus = cuda::find_gpus().gpus;
  const uint32_t ordinal = api.MemoryDevice_GetDeviceId(memory);
  // The CPU-only package gives no vendor to a pointer that is bound as "cuda".
  const uint32_t vendor = api.MemoryDevice_GetVendorId(memory);
  if ((vendor != kNvidia && vendor != 0) || ordinal >= gpus.size()) return {nullptr, false};
  return {&gpus[ordinal],
          api.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE};
}

Place place_of(const OrtValue* tensor) {
  return place_of(Ort::GetEpApi().Value_GetMemoryDevice(tensor));
}

// The GPU that makes the copy, or null if it is not for us.
const cuda::Gpu* copier(const Place& from, const Place& to) {
  if (from.is_on_host) return to.gpu == nullptr && to.is_on_host ? from.gpu : to.gpu;
  return to.is_on_host || to.gpu == from.gpu ? from.gpu : nullptr;
}

bool can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) {
  return copier(place_of(from), place_of(to)) != nullptr;
}

}  // namespace

bool is_pinned(const OrtValue* tensor) {
  const Place place = place_of(tensor);
  return place.is_on_host && place.gpu != nullptr;
}

std::byte* memory_of(const OrtValue* tensor) {
  std::byte* data = data_of(tensor);
  const size_t bytes = Ort::ConstValue(tensor).GetTensorSizeInBytes();
  require<OutOfMemory>(data != nullptr || bytes == 0,
                       "a tensor has no memory, since its {} bytes could not be allocated; free "
                       "some GPU or pinned memory, or use smaller tensors",
                       bytes);
  return data;
}

void upload(cuda::Stream& stream, void* device, const OrtValue* tensor) {
  const std::byte* host = memory_of(tensor);
  const auto bytes = static_cast<int64_t>(Ort::ConstValue(tensor).GetTensorSizeInBytes());
  // By its address, since ORT takes a NumPy array over pinned memory for a plain tensor.
  const bool is_ours = cuda::pinned_pool(stream.gpu()).holds(host);
  if (!is_ours && !is_pinned(tensor)) return cuda::copy_to_device(stream, device, host, bytes);
  cuda::copy_from_pinned(stream, device, host, bytes);
  if (!is_ours) stream.wait();  // Another allocator might give it out again under the copy.
}

void copy_tensor(const OrtValue* from, OrtValue* to, void* stream_handle, Source life) {
  const Place source = place_of(from);
  const Place target = place_of(to);
  const cuda::Gpu* gpu = copier(source, target);
  require(gpu != nullptr, "internal error: a copy that is not for a GPU");
  const auto bytes = static_cast<int64_t>(Ort::ConstValue(from).GetTensorSizeInBytes());
  if (target.gpu == nullptr) {
    const std::span range(memory_of(to), bytes);
    secure_host_memory({&range, 1});
  }
  // With no stream the copy must follow all earlier work, and be complete on return.
  if (stream_handle == nullptr) cuda::Stream::wait_for_all(*gpu);
  const std::shared_ptr<cuda::Stream> stream = cuda::Stream::of(*gpu, stream_handle);
  if (source.is_on_host && target.is_on_host) {
    stream->wait();
    if (bytes > 0) std::memmove(memory_of(to), memory_of(from), bytes);
  } else if (source.is_on_host) {
    upload(*stream, memory_of(to), from);
    if (source.gpu != nullptr && life == Source::Temporary) stream->wait();
  } else {
    const auto copy = target.is_on_host ? cuda::copy_to_host : cuda::copy_on_device;
    copy(*stream, memory_of(to), memory_of(from), bytes);
  }
  if (!stream->is_managed() || target.is_on_host) stream->finish();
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
                    stream != nullptr ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr,
                    Source::Kept);
      }
    });
  };
  return transfer.release();
}

}  // namespace strobe::ort

#include "cuda/api/gpu.h"

#include <array>
#include <map>
#include <mutex>

namespace strobe::cuda {
namespace {

CUdevice device_of(int ordinal) {
  CUdevice device = 0;
  check(driver().DeviceGet(&device, ordinal), "find a GPU");
  return device;
}

Gpu describe(int ordinal) {
  const CUdevice device = device_of(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().DeviceGetAttribute(&value, which, device), "describe a GPU");
    return value;
  };
  const auto if_known = [&](CUdevice_attribute which) {
    int value = 0;
    return driver().DeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
  };
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  check(driver().DeviceGetName(name.data(), name.size(), device), "name a GPU");
  driver().DeviceGetPCIBusId(bus.data(), bus.size(), device);  // Not every GPU is on a PCI bus.
  return {ordinal,
          name.data(),
          bus.data(),
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          if_known(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          if_known(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
          if_known(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
          if_known(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
          if_known(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
          if_known(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
          if_known(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          if_known(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)};
}

Gpus enumerate() {
  Gpus found;
  try {
    int count = 0;
    check(driver().DeviceGetCount(&count), "count the GPUs");
    require(count > 0, "the NVIDIA driver sees no GPU; check nvidia-smi");
    for (int ordinal = 0; ordinal < count; ++ordinal) found.gpus.push_back(describe(ordinal));
  } catch (const Error& error) {
    found = {.problem = error.what()};
  }
  return found;
}

CUcontext primary_context(const Gpu& gpu) {
  struct Retained {
    std::mutex mutex;
    std::map<int, CUcontext> contexts;
  };
  static Retained& retained = *new Retained;
  const std::scoped_lock lock(retained.mutex);
  CUcontext& context = retained.contexts[gpu.ordinal];
  if (context == nullptr) {
    check(driver().DevicePrimaryCtxRetain(&context, device_of(gpu.ordinal)), "open the GPU");
  }
  return context;
}

}  // namespace

const Gpus& find_gpus() {
  static const Gpus& gpus = *new Gpus(enumerate());
  return gpus;
}

CurrentContext::CurrentContext(const Gpu& gpu) : driver_(driver()) {
  check(driver_.CtxPushCurrent(primary_context(gpu)), "select the GPU");
}

CurrentContext::~CurrentContext() {
  CUcontext popped = nullptr;
  driver_.CtxPopCurrent(&popped);
}

Owned<CUevent> make_event(const Gpu& gpu, unsigned flags) {
  CUevent event = nullptr;
  check(driver().EventCreate(&event, flags), "create an event");
  return own(gpu, event, driver().EventDestroy);
}

}  // namespace strobe::cuda

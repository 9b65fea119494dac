// cuCtxSynchronize ruins any capture on the device, and nobody can ask whether there is one.
// cuMemFree waits for the device too and ruins none, but its manual says only that it may wait. So
// that is tried once on each GPU. Where it does not hold, only Strobe's own captures can be spared.

#include "cuda/runtime/device_wait.h"

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "cuda/runtime/stream.h"

namespace strobe::cuda {
namespace {

std::shared_mutex& captures() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

// Without it, allocating or waiting here would ruin a capture that another thread began in CUDA's
// default mode, as PyTorch does.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { check(exchange_(&mode_), "relax its capture mode"); }
  ~RelaxedCaptureMode() { exchange_(&mode_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  PFN_cuThreadExchangeStreamCaptureMode_v10010 exchange_ = driver().ThreadExchangeStreamCaptureMode;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// 0 if there is no room.
CUdeviceptr allocate_a_byte() {
  CUdeviceptr byte = 0;
  return driver().MemAlloc(&byte, 1) == CUDA_SUCCESS ? byte : 0;
}

// Whether freeing the byte outlasts work that is far longer than freeing takes by itself.
bool try_freeing_as_a_wait(const Gpu& gpu, CUdeviceptr byte) {
  static std::atomic<bool> is_done;  // Static, since an error may leave the work queued.
  is_done = false;
  const CUhostFn work = [](void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    is_done = true;
  };
  Owned<CUstream> stream;
  try {
    stream = make_stream(gpu);
    check(driver().LaunchHostFunc(stream.get(), work, nullptr), "queue a function");
  } catch (...) {
    driver().MemFree(byte);
    throw;
  }
  check(driver().MemFree(byte), "finish its work");
  const bool has_waited = is_done;
  check(driver().StreamSynchronize(stream.get()), "finish its work");
  return has_waited;
}

bool freeing_waits(const Gpu& gpu) {
  struct Known {
    std::mutex mutex;
    std::map<int, bool> verdicts;
  };
  static Known& known = *new Known;
  const std::scoped_lock lock(known.mutex);
  if (!known.verdicts.contains(gpu.ordinal)) {
    const CUdeviceptr byte = allocate_a_byte();
    if (byte == 0) return false;
    const bool waits = try_freeing_as_a_wait(gpu, byte);
    known.verdicts[gpu.ordinal] = waits;
  }
  return known.verdicts[gpu.ordinal];
}

}  // namespace

void wait_for_all_work(const Gpu& gpu) {
  const CurrentContext context(gpu);
  const RelaxedCaptureMode relaxed;
  if (const CUdeviceptr byte = freeing_waits(gpu) ? allocate_a_byte() : 0) {
    return check(driver().MemFree(byte), "finish its work");
  }
  const std::scoped_lock lock(captures());
  check(driver().CtxSynchronize(), "finish its work");
}

std::shared_lock<std::shared_mutex> hold_off_device_waits() { return std::shared_lock(captures()); }

}  // namespace strobe::cuda

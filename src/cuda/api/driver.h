#pragma once

#include <cudaTypedefs.h>

#include "base/error.h"

// X(name, version). A plain exported name is often an old ABI and cuda.h's macros may pick one that
// CUDA 12.0 lacks, so each function is asked for at the version of its typedef.
#define STROBE_DRIVER_FUNCTIONS(X)          \
  X(Init, 2000)                             \
  X(GetErrorName, 6000)                     \
  X(GetErrorString, 6000)                   \
  X(DeviceGetCount, 2000)                   \
  X(DeviceGet, 2000)                        \
  X(DeviceGetName, 2000)                    \
  X(DeviceGetAttribute, 2000)               \
  X(DeviceGetPCIBusId, 4010)                \
  X(DevicePrimaryCtxRetain, 7000)           \
  X(CtxPushCurrent, 4000)                   \
  X(CtxPopCurrent, 4000)                    \
  X(CtxSynchronize, 2000)                   \
  X(MemAlloc, 3020)                         \
  X(MemFree, 3020)                          \
  X(MemHostAlloc, 2020)                     \
  X(MemFreeHost, 2000)                      \
  X(MemHostGetDevicePointer, 3020)          \
  X(MemcpyHtoDAsync, 3020)                  \
  X(MemcpyDtoHAsync, 3020)                  \
  X(MemcpyDtoDAsync, 3020)                  \
  X(MemsetD8Async, 3020)                    \
  X(StreamCreate, 2000)                     \
  X(StreamDestroy, 4000)                    \
  X(StreamSynchronize, 2000)                \
  X(StreamWaitEvent, 3020)                  \
  X(StreamIsCapturing, 10000)               \
  X(EventCreate, 2000)                      \
  X(EventRecord, 2000)                      \
  X(EventSynchronize, 2000)                 \
  X(EventElapsedTime, 2000)                 \
  X(EventDestroy, 4000)                     \
  X(ModuleLoadData, 2000)                   \
  X(ModuleGetFunction, 2000)                \
  X(ModuleUnload, 2000)                     \
  X(LaunchKernel, 4000)                     \
  X(LaunchHostFunc, 10000)                  \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(StreamBeginCapture, 10010)              \
  X(StreamEndCapture, 10000)                \
  X(GraphInstantiateWithFlags, 11040)       \
  X(StreamGetCaptureInfo, 11030)            \
  X(GraphNodeGetDependencies, 10000)        \
  X(GraphLaunch, 10000)                     \
  X(GraphDestroy, 10000)                    \
  X(GraphExecDestroy, 10000)

namespace strobe::cuda {

// NVIDIA's driver, with each function under its name less the "cu".
struct Driver {
  int version = 0;  // Such as 12080 for CUDA 12.8.
#define STROBE_MEMBER(name, since) PFN_cu##name##_v##since name = nullptr;
  STROBE_DRIVER_FUNCTIONS(STROBE_MEMBER)
#undef STROBE_MEMBER
  // Null with a driver older than that.
  PFN_cuStreamGetCaptureInfo_v12030 StreamGetCaptureInfo_12030 = nullptr;
  PFN_cuGraphNodeGetDependencies_v12030 GraphNodeGetDependencies_12030 = nullptr;
};

// Loads and initialises it on first use. Throws, with the remedy, if there is no usable driver or
// no GPU, and in a process that was forked after that.
const Driver& driver();

// Throws unless the call succeeded. `doing` completes "CUDA failed to ...".
void check(CUresult result, const char* doing);

inline CUdeviceptr to_device(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
inline std::byte* from_device(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace strobe::cuda

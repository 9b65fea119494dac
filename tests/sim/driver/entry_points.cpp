// Finding functions and error texts by name or number.
#include <cudaTypedefs.h>

#include <climits>
#include <string_view>

#include "calls.h"
#include "capture.h"
#include "settings.h"

using namespace sim;
using namespace sim::driver;

namespace {

[[noreturn]] void wrong_abi(const char* name) {
  fault("wrong ABI", std::string(name) + " was bound at a version whose parameters differ");
}

// Requests for versions from `first` up to `end` get the function. Others get one that faults when
// called, since NVIDIA's own libraries look up far more than they use.
#define OFFER(name, first, end)                                                          \
  if (wanted == #name) {                                                                 \
    const PFN_##name##_v##first function = name;                                         \
    if (version >= (first) && version < (end)) return reinterpret_cast<void*>(function); \
    return reinterpret_cast<void*>(+[] { wrong_abi(#name); });                           \
  }

void* entry_point(std::string_view wanted, int version) {
  constexpr int kCurrent = INT_MAX;
  OFFER(cuGetProcAddress, 12000, kCurrent);
  OFFER(cuGetErrorName, 6000, kCurrent);
  OFFER(cuGetErrorString, 6000, kCurrent);
  OFFER(cuGetExportTable, 3000, kCurrent);
  OFFER(cuInit, 2000, kCurrent);
  OFFER(cuDriverGetVersion, 2020, kCurrent);
  OFFER(cuDeviceGetCount, 2000, kCurrent);
  OFFER(cuDeviceGet, 2000, kCurrent);
  OFFER(cuDeviceGetName, 2000, kCurrent);
  OFFER(cuDeviceGetAttribute, 2000, kCurrent);
  OFFER(cuDeviceTotalMem, 3020, kCurrent);
  OFFER(cuDeviceGetPCIBusId, 4010, kCurrent);
  OFFER(cuDevicePrimaryCtxRetain, 7000, kCurrent);
  OFFER(cuDevicePrimaryCtxRelease, 11000, kCurrent);
  OFFER(cuCtxPushCurrent, 4000, kCurrent);
  OFFER(cuCtxPopCurrent, 4000, kCurrent);
  OFFER(cuCtxSetCurrent, 4000, kCurrent);
  OFFER(cuCtxGetCurrent, 4000, kCurrent);
  OFFER(cuCtxGetDevice, 2000, 13000);
  OFFER(cuCtxSynchronize, 2000, 13000);
  OFFER(cuMemAlloc, 3020, kCurrent);
  OFFER(cuMemFree, 3020, kCurrent);
  OFFER(cuMemGetInfo, 3020, kCurrent);
  OFFER(cuMemHostAlloc, 2020, kCurrent);
  OFFER(cuMemFreeHost, 2000, kCurrent);
  OFFER(cuMemHostGetDevicePointer, 3020, kCurrent);
  OFFER(cuMemcpyHtoDAsync, 3020, kCurrent);
  OFFER(cuMemcpyDtoHAsync, 3020, kCurrent);
  OFFER(cuMemcpyDtoDAsync, 3020, kCurrent);
  OFFER(cuMemsetD8Async, 3020, kCurrent);
  OFFER(cuStreamCreate, 2000, kCurrent);
  OFFER(cuStreamDestroy, 4000, kCurrent);
  OFFER(cuStreamSynchronize, 2000, kCurrent);
  OFFER(cuStreamQuery, 2000, kCurrent);
  OFFER(cuStreamWaitEvent, 3020, kCurrent);
  OFFER(cuStreamIsCapturing, 10000, kCurrent);
  if (wanted == "cuStreamGetCaptureInfo" && version >= 11030 && version < 12030) {
    return reinterpret_cast<void*>(PFN_cuStreamGetCaptureInfo_v11030{capture_info_11030});
  }
  if (wanted == "cuGraphNodeGetDependencies" && version >= 10000 && version < 12030) {
    return reinterpret_cast<void*>(PFN_cuGraphNodeGetDependencies_v10000{node_dependencies_10000});
  }
  OFFER(cuStreamGetCaptureInfo, 12030, kCurrent);
  OFFER(cuGraphNodeGetDependencies, 12030, kCurrent);
  OFFER(cuStreamBeginCapture, 10010, kCurrent);
  OFFER(cuStreamEndCapture, 10000, kCurrent);
  OFFER(cuEventCreate, 2000, kCurrent);
  OFFER(cuEventDestroy, 4000, kCurrent);
  OFFER(cuEventRecord, 2000, kCurrent);
  OFFER(cuEventQuery, 2000, kCurrent);
  OFFER(cuEventSynchronize, 2000, kCurrent);
  OFFER(cuEventElapsedTime, 2000, kCurrent);
  OFFER(cuModuleLoadData, 2000, kCurrent);
  OFFER(cuModuleUnload, 2000, kCurrent);
  OFFER(cuModuleGetFunction, 2000, kCurrent);
  OFFER(cuLaunchKernel, 4000, kCurrent);
  OFFER(cuLaunchHostFunc, 10000, kCurrent);
  OFFER(cuThreadExchangeStreamCaptureMode, 10010, kCurrent);
  OFFER(cuGraphInstantiateWithFlags, 11040, kCurrent);
  OFFER(cuGraphLaunch, 10000, kCurrent);
  OFFER(cuGraphDestroy, 10000, kCurrent);
  OFFER(cuGraphExecDestroy, 10000, kCurrent);
  return nullptr;
}

struct ErrorText {
  const char* name = nullptr;
  const char* meaning = nullptr;
};

#define DESCRIBE(status, meaning)        \
  case status: return { #status, meaning \
    }

// Every status that this driver can return.
ErrorText describe(CUresult status) {
  switch (status) {
    DESCRIBE(CUDA_SUCCESS, "no error");
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument");
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "initialization error");
    DESCRIBE(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
    DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal");
    DESCRIBE(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid");
    DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid device context");
    DESCRIBE(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for the device");
    DESCRIBE(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed");
    DESCRIBE(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX comes from an unsupported toolchain");
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle");
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found");
    DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready");
    DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "operation not supported");
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
    DESCRIBE(CUDA_ERROR_LOSSY_QUERY, "the query would lose information");
    DESCRIBE(CUDA_ERROR_UNKNOWN, "unknown error");
    default: return {};
  }
}

}  // namespace

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* outcome) {
  *function = nullptr;
  if (enter("cuGetProcAddress")) return CUDA_ERROR_UNKNOWN;
  if (version > settings().driver_version) return CUDA_ERROR_INVALID_VALUE;
  *function = entry_point(name, version);
  if (outcome) {
    *outcome = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

// NVIDIA's libraries ask for private tables, and carry on without a device when there are none.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

// These two are spared the injected failure, which they are called to report.
CUresult cuGetErrorName(CUresult status, const char** name) {
  count("cuGetErrorName");
  *name = describe(status).name;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult status, const char** meaning) {
  count("cuGetErrorString");
  *meaning = describe(status).meaning;
  return *meaning ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The calls that allocate, free, copy and fill memory.
#include <cstring>
#include <string_view>

#include "calls.h"
#include "capture.h"
#include "contexts.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

using namespace sim;
using namespace sim::driver;

namespace {

// Queued copies that will write to pageable memory.
int64_t pending_pageable_downloads = 0;

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

const Allocation& allocation_to_free(uint64_t address, bool on_host, const char* function) {
  current_device(function);
  require_outside_capture(function);
  const Allocation* allocation = allocation_at(address);
  if (!allocation || allocation->address != address || allocation->on_host() != on_host) {
    fault("bad free", std::string(function) + " was given " + hexadecimal(address) +
                          ", which is not the start of a live allocation of its kind");
  }
  return *allocation;
}

// Checks the host's side of a copy, and says whether it is pageable.
bool check_host_range(const void* pointer, size_t bytes, const std::string& who) {
  const uint64_t address = address_of(pointer);
  if (address >= kFirstDeviceAddress) {
    fault("device pointer", who + " " + hexadecimal(address) + " as host memory");
  }
  const Allocation* pinned = allocation_at(address);
  if (pinned && !pinned->holds(address, bytes)) refuse_access(address, bytes, who);
  return !pinned;
}

// Checks a copy between host and device when it is issued, and says whether it is pageable.
bool check_transfer(const void* host, CUdeviceptr device, size_t bytes, const Stream& stream,
                    const char* function) {
  const std::string who = std::string(function) + " uses";
  require_accessible(device, bytes, stream.device, who);
  const bool pageable = check_host_range(host, bytes, who);
  if (pageable && stream.capture) fault("illegal during capture", who + " pageable memory");
  return pageable;
}

// A graph may outlive the pinned memory that it copies.
void require_still_pinned(const void* pointer, const char* function) {
  if (allocation_at(address_of(pointer))) return;
  fault("freed memory", std::string(function) + " uses pinned memory that has been freed");
}

size_t digest(const void* data, size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

// Either end may be on another device, as unified addressing allows.
const Allocation& end_of_device_copy(CUdeviceptr address, size_t bytes, const std::string& who) {
  const Allocation* allocation = allocation_at(address);
  return require_accessible(address, bytes, allocation ? allocation->device : 0, who);
}

void copy_on_device(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  const Allocation& source = end_of_device_copy(from, bytes, "cuMemcpyDtoDAsync reads");
  const Allocation& target = end_of_device_copy(to, bytes, "cuMemcpyDtoDAsync writes");
  const uint64_t source_offset = from - source.address;
  const uint64_t target_offset = to - target.address;
  std::memmove(target.data + target_offset, source.data + source_offset, bytes);
  if (target.on_host()) {
    require_initialised(source, from, bytes, "cuMemcpyDtoDAsync reads");
  } else if (source.on_host()) {
    std::memset(target.shadow + target_offset, kInitialised, bytes);
  } else {
    std::memmove(target.shadow + target_offset, source.shadow + source_offset, bytes);
  }
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const auto body = [&](const char* function) {
    const int device = current_device(function);
    require_outside_capture(function);
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    const Allocation* allocation = allocate(bytes, Residence::kDevice, device);
    if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    count("allocations");
    *address = allocation->address;
    return CUDA_SUCCESS;
  };
  return api("cuMemAlloc", body, CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemFree(CUdeviceptr address) {
  return releasing_api("cuMemFree", [&](const char* function) {
    if (address == 0) return;
    const int device = allocation_to_free(address, false, function).device;
    require_context(device, "pointer", function);
    if (settings().freeing_waits) finish_device(device);
    free_allocation(address);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return api("cuMemGetInfo", [&](const char* function) {
    *total = settings().memory;
    *free = *total - bytes_in_use(current_device(function));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  const auto body = [&](const char* function) {
    const int device = current_device(function);
    require_outside_capture(function);
    constexpr unsigned kKnownFlags =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    if (bytes == 0 || (flags & ~kKnownFlags)) return CUDA_ERROR_INVALID_VALUE;
    const bool mapped = flags & CU_MEMHOSTALLOC_DEVICEMAP;
    const Allocation* allocation =
        allocate(bytes, mapped ? Residence::kMapped : Residence::kPinned, device);
    if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    count("allocations");
    *pointer = allocation->data;
    return CUDA_SUCCESS;
  };
  return api("cuMemHostAlloc", body, CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemFreeHost(void* pointer) {
  return releasing_api("cuMemFreeHost", [&](const char* function) {
    if (!pointer) return;
    finish_device(allocation_to_free(address_of(pointer), true, function).device);
    free_allocation(address_of(pointer));
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return api("cuMemHostGetDevicePointer", [&](const char* function) {
    current_device(function);
    const Allocation* allocation = allocation_at(address_of(pointer));
    if (flags != 0 || !allocation || allocation->residence != Residence::kMapped) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *address = address_of(pointer);
    return CUDA_SUCCESS;
  });
}

// CUDA says only that a copy with pageable memory "might" block, so here it never does. The usual
// mistake, to reuse or free the source at once, is named instead of left to give a wrong answer.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
  return api("cuMemcpyHtoDAsync", [&](const char* function) {
    Stream& stream = find_stream(handle, function);
    if (bytes == 0) return CUDA_SUCCESS;
    const bool pageable = check_transfer(from, to, bytes, stream, function);
    const bool must_not_change = pageable && pending_pageable_downloads == 0;
    const size_t before = must_not_change ? digest(from, bytes) : 0;
    submit(stream, function, {Activity::Kind::kToDevice, bytes}, [=] {
      if (!pageable) require_still_pinned(from, function);
      if (must_not_change && digest(from, bytes) != before) {
        fault("missing wait", std::string(function) +
                                  ": its pageable source changed before the stream was waited for");
      }
      std::memcpy(write(to, bytes, function), from, bytes);
      count("bytes_to_device", bytes);
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return api("cuMemcpyDtoHAsync", [&](const char* function) {
    Stream& stream = find_stream(handle, function);
    if (bytes == 0) return CUDA_SUCCESS;
    const bool pageable = check_transfer(to, from, bytes, stream, function);
    pending_pageable_downloads += pageable;
    submit(stream, function, {Activity::Kind::kToHost, bytes}, [=] {
      if (!pageable) require_still_pinned(to, function);
      std::memcpy(to, read(from, bytes, function), bytes);
      pending_pageable_downloads -= pageable;
      count("bytes_to_host", bytes);
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return api("cuMemcpyDtoDAsync", [&](const char* function) {
    Stream& stream = find_stream(handle, function);
    if (bytes == 0) return CUDA_SUCCESS;
    const Allocation& source = end_of_device_copy(from, bytes, "cuMemcpyDtoDAsync reads");
    const Allocation& target = end_of_device_copy(to, bytes, "cuMemcpyDtoDAsync writes");
    if (source.device != stream.device) require_context(target.device, "pointer", function);
    if (to != from && to < from + bytes && from < to + bytes) {
      fault("overlap", "cuMemcpyDtoDAsync was given ranges that overlap");
    }
    submit(stream, function, {Activity::Kind::kOnDevice, bytes},
           [=] { copy_on_device(to, from, bytes); });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle) {
  return api("cuMemsetD8Async", [&](const char* function) {
    Stream& stream = find_stream(handle, function);
    if (bytes == 0) return CUDA_SUCCESS;
    require_accessible(to, bytes, stream.device, "cuMemsetD8Async writes");
    submit(stream, function, {Activity::Kind::kMemset, bytes},
           [=] { std::memset(write(to, bytes, function), value, bytes); });
    return CUDA_SUCCESS;
  });
}

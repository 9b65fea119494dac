#pragma once

#include <functional>
#include <memory>

#include "cuda/runtime/pool.h"
#include "ort/api.h"

// GPU memory as ORT sees it: an allocator, and copies to and from the host.
namespace strobe::ort {

// With NVIDIA's id, ORT's Python API takes the memory for "cuda", and DLPack does too.
inline constexpr uint32_t kNvidia = 0x10DE;

// The same object for the life of the process.
const OrtMemoryInfo* memory_info_of(const cuda::Gpu& gpu);

// `shrink` is for the run option memory.enable_memory_arena_shrinkage.
OrtAllocator* make_allocator(std::shared_ptr<cuda::Pool> pool, std::function<void()> shrink);
void release_allocator(OrtAllocator* allocator);

// ORT releases it.
OrtDataTransferImpl* make_data_transfer();

// Copies between the host and a GPU, or within one GPU. When it returns, the host's tensor may be
// read or reused.
void copy_tensor(const OrtValue* from, OrtValue* to, void* stream);

}  // namespace strobe::ort

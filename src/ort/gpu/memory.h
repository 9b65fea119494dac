#pragma once

#include <functional>
#include <memory>

#include "cuda/runtime/pool.h"
#include "ort/api.h"

// A GPU's memory as ORT sees it: descriptions and allocators.
namespace strobe::ort {

// With NVIDIA's id, ORT's Python API takes the memory for "cuda", and DLPack does too.
inline constexpr uint32_t kNvidia = 0x10DE;

// The last is device memory too, described as WebGPU's is.
enum class MemoryKind : uint8_t { Device, Pinned, OfNoVendor };

// The same object for the life of the process.
const OrtMemoryInfo* memory_info_of(const cuda::Gpu& gpu, MemoryKind kind);

// Device memory comes from `pool`, and `shrink` is for the run option
// memory.enable_memory_arena_shrinkage. Pinned memory comes from the process's pool for that GPU.
OrtAllocator* make_allocator(const OrtMemoryInfo* memory, std::shared_ptr<cuda::Pool> pool,
                             std::function<void()> shrink);
void release_allocator(OrtAllocator* allocator);

}  // namespace strobe::ort

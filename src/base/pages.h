#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/block.h"

namespace strobe {

// Zeroed memory straight from the system, or null.
void* map_pages(size_t bytes);
void unmap_pages(void* pages, size_t bytes);

// The first bytes of a file, read-only and shared with all who map it. Throws std::system_error.
Block map_file(const std::filesystem::path& path, int64_t bytes);

// Has malloc give its free pages back to the system, where it would keep them.
void trim_heap();

// For a system that grants more than it has: how much of a range is in memory, and a request to
// put all of it there without changing it.
int64_t resident_bytes(std::span<std::byte> range);
void populate_pages(std::span<std::byte> range);

}  // namespace strobe

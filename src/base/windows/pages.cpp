#include "base/pages.h"

#include <windows.h>

#include <system_error>

namespace strobe {

void* map_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
}

void unmap_pages(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

Block map_file(const std::filesystem::path& path, int64_t bytes) {
  HANDLE file = CreateFileW(path.c_str(), GENERIC_READ,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                            OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  HANDLE mapping = file == INVALID_HANDLE_VALUE
                       ? nullptr
                       : CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  void* pages = mapping == nullptr ? nullptr : MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, bytes);
  const auto error = static_cast<int>(GetLastError());
  if (mapping != nullptr) CloseHandle(mapping);
  if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
  if (pages == nullptr) throw std::system_error(error, std::system_category());
  return {static_cast<std::byte*>(pages), [](std::byte* first) { UnmapViewOfFile(first); }};
}

// Its heap gives a large block back when it is freed.
void trim_heap() {}

// Windows commits memory when it grants it.
int64_t resident_bytes(std::span<std::byte> range) { return std::ssize(range); }
void populate_pages(std::span<std::byte>) {}

}  // namespace strobe

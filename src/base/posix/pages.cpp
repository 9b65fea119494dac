#include "base/pages.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <vector>

namespace strobe {
namespace {

// MADV_POPULATE_WRITE, which old headers lack and Linux before 5.14 refuses.
constexpr int kPopulate = 23;

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// The pages that lie wholly within the range.
std::span<std::byte> whole_pages(std::span<std::byte> range) {
  const size_t lead = -reinterpret_cast<uintptr_t>(range.data()) % page_bytes();
  if (lead >= range.size()) return {};
  return range.subspan(lead, (range.size() - lead) / page_bytes() * page_bytes());
}

}  // namespace

void* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, bytes, MADV_HUGEPAGE);  // Only a hint, so a refusal does not matter.
  return pages;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

Block map_file(const std::filesystem::path& path, int64_t bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* pages = file < 0 ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  const int error = errno;
  if (file >= 0) close(file);
  if (pages == MAP_FAILED) throw std::system_error(error, std::generic_category());
  madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(pages), [bytes](std::byte* first) { munmap(first, bytes); }};
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int64_t resident_bytes(std::span<std::byte> range) {
  const std::span<std::byte> pages = whole_pages(range);
  std::vector<unsigned char> states(pages.size() / page_bytes());
  if (states.empty() || mincore(pages.data(), pages.size(), states.data()) != 0) return 0;
  return std::ranges::count_if(states, [](unsigned char state) { return (state & 1) != 0; }) *
         static_cast<int64_t>(page_bytes());
}

void populate_pages(std::span<std::byte> range) {
  const std::span<std::byte> pages = whole_pages(range);
  if (!pages.empty()) madvise(pages.data(), pages.size(), kPopulate);
}

}  // namespace strobe

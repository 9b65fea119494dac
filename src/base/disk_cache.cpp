#include "base/disk_cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/path.h"

namespace strobe {
namespace {

namespace fs = std::filesystem;

// Only files with this ending are ever removed, whatever else the folder holds.
constexpr std::string_view kEnding = ".strobe";

std::string header_for(std::string_view key, std::string_view contents) {
  return fmt::format("strobe cache 1 {} {}\n", hash_of(key), hash_of(contents));
}

}  // namespace

fs::path DiskCache::entry_for(std::string_view key) const {
  return folder_ / hash_of(key).append(kEnding);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (most_bytes_ == 0 || folder_.empty()) return std::nullopt;
  const fs::path entry = entry_for(key);
  std::ifstream file(entry, std::ios::binary);
  std::string header;
  std::ostringstream contents;
  if (!std::getline(file, header) || !(contents << file.rdbuf())) return std::nullopt;
  if (header + "\n" != header_for(key, contents.view())) return std::nullopt;
  std::error_code ignored;  // A read-only cache is still worth reading.
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  return std::move(contents).str();
}

bool DiskCache::store(std::string_view key, std::string_view contents) const {
  if (most_bytes_ == 0) return true;
  if (folder_.empty()) return false;
  std::error_code error;
  fs::create_directories(folder_, error);
  // With the same ending, what a killed process leaves is evicted in its turn.
  std::random_device random;
  const fs::path unfinished = folder_ / fmt::format("new-{:x}{:x}{}", random(), random(), kEnding);
  std::ofstream file(unfinished, std::ios::binary);
  file << header_for(key, contents) << contents;
  file.close();
  if (file) fs::rename(unfinished, entry_for(key), error);
  if (file && !error) return true;
  fs::remove(unfinished, error);
  return false;
}

void DiskCache::evict() const {
  if (most_bytes_ == 0) return;
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder_, error), end; !error && next != end;
       next.increment(error)) {
    std::error_code gone;  // Another process may be evicting too.
    const auto bytes = static_cast<int64_t>(next->file_size(gone));
    if (!gone && next->path().extension() == kEnding) {
      entries.push_back({next->last_write_time(gone), bytes, next->path()});
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) fs::remove(entry.path, error);
  }
}

fs::path user_cache_folder() {
  if (const auto cache = path_from_environment("XDG_CACHE_HOME")) return *cache / "strobe";
#ifdef _WIN32
  const auto local = path_from_environment("LOCALAPPDATA");
  return local ? *local / "strobe" : fs::path();
#else
  const auto home = path_from_environment("HOME");
  return home ? *home / ".cache" / "strobe" : fs::path();
#endif
}

}  // namespace strobe

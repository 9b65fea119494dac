#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "cuda/api/nvrtc.h"
#include "runtime/backend.h"
#include "runtime/options.h"

namespace strobe::cuda {

// Tells the user of something that Strobe has worked around. Each text is told once.
using Warn = std::function<void(const std::string&)>;

// Compiles generated kernels for one architecture, through the disk cache. Needs no driver.
class Compiler {
 public:
  Compiler(int architecture, const runtime::Options& options, Warn warn);

  // As Backend::use_entries.
  void use_entries(std::shared_ptr<CacheEntries> entries) { entries_ = std::move(entries); }

  // One result for each source, made in parallel.
  std::vector<Compiled> compile(const std::vector<std::string>& sources,
                                const runtime::Queue& queue);

  // The same cache, for a kernel that a library has compiled since `start_ns`. Empty contents are
  // counted but not kept.
  std::optional<std::string> find_other(const std::string& key) const;
  void keep_other(const std::string& key, const std::string& contents, int64_t start_ns);
  // The same for what was not compiled.
  void store_other(const std::string& key, const std::string& contents);

  // How many kernels were not in the cache.
  int64_t compilations() const { return compilations_; }

 private:
  std::optional<std::string> find(const std::string& key) const;
  bool store(const std::string& key, const std::string& contents) const;
  std::string toolchain() const;
  void after_storing(bool stored, bool unwritable) const;

  int architecture_;
  DiskCache cache_;
  std::shared_ptr<CacheEntries> entries_;
  Warn warn_;
  std::atomic<int64_t> compilations_ = 0;
};

}  // namespace strobe::cuda

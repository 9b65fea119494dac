#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace strobe {

// The entries of a DiskCache that go with a compiled model. Safe to use from any thread.
class CacheEntries {
 public:
  using ByHash = std::map<std::string, std::string>;  // Of the key.

  // One that `collects` is for saving.
  explicit CacheEntries(bool collects) : collects_(collects) {}

  void add(ByHash entries) {
    const std::scoped_lock lock(mutex_);
    entries_.merge(entries);
  }
  ByHash all() const {
    const std::scoped_lock lock(mutex_);
    return entries_;
  }

  std::optional<std::string> find(std::string_view key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(hash_of(key));
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }
  // For each entry that the session makes, or finds elsewhere.
  void note(std::string_view key, const std::string& contents) {
    const std::scoped_lock lock(mutex_);
    if (collects_ || entries_.contains(hash_of(key))) entries_[hash_of(key)] = contents;
  }

 private:
  bool collects_;
  mutable std::mutex mutex_;
  ByHash entries_;
};

}  // namespace strobe

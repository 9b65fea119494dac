#pragma once

#include <deque>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

#include "trace/archive.h"

namespace strobe::trace {

// Saves a flight recorder's Runs into a folder after each that passes a bound. A thread of its own
// does the writing, so no Run waits for it. Files are rationed, and only the newest are kept.
class SlowRuns {
 public:
  struct Status {
    int64_t slow_runs = 0;
    int64_t saved = 0;
    std::string problem;  // Why the latest save failed, if it did.
  };

  // Throws if the folder cannot be made or written. `catch_up` brings the records that come late.
  SlowRuns(std::shared_ptr<Recorder> recorder, Archive& archive, int64_t bound_ns,
           const std::filesystem::path& folder, std::function<void()> catch_up);
  ~SlowRuns();

  // Closes the recorder, and waits for the files that are due.
  void stop();
  Status status() const;

 private:
  bool is_worth_a_file(Interval run);
  void keep_saving() noexcept;
  void save(const std::vector<BatchPtr>& batches);

  const std::shared_ptr<Recorder> recorder_;
  Archive& archive_;
  const int64_t bound_ns_;
  const std::filesystem::path folder_;
  const std::function<void()> catch_up_;
  std::deque<std::filesystem::path> files_;  // Oldest first; only for the thread.

  mutable std::mutex mutex_;
  Status status_;
  int64_t due_ = 0;          // Files that are yet to be written.
  int64_t rationed_ns_ = 0;  // Until when the files so far have used up the ration.

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace strobe::trace

#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "trace/recorder.h"
#include "trace/writer.h"

namespace strobe::trace {

// A recorder's way to the disk. If the recorder is drained, a thread of its own does that: steadily
// into `path`, or, with none, into a temporary file once memory is half full.
class Archive {
 public:
  // Gives the header's JSON, which may be more complete later than sooner.
  using Header = std::function<std::string()>;

  Archive(std::shared_ptr<Recorder> recorder, std::filesystem::path path, Header header,
          int64_t origin_ns);
  ~Archive();

  // Has each Run and span written by the thread that ends it, as far as that costs little. Then a
  // process that is killed, as the workers of a pool are, loses nothing.
  void write_promptly();

  // Closes the recorder and completes the file at `path`. Throws if that could not be written, or
  // if records were dropped because the temporary file could not be.
  void stop();
  // Writes all that has been recorded. What was at `target` is replaced only if that succeeds.
  // `catch_up` brings the records that come late.
  void save(const std::filesystem::path& target, const std::function<void()>& catch_up);
  // The same for these batches of a flight recorder.
  void save_only(const std::vector<BatchPtr>& batches, const std::filesystem::path& target);

 private:
  void write_file(const std::vector<BatchPtr>& batches, const std::filesystem::path& file);
  void keep_draining() noexcept;
  void drain(bool ends = false);
  void write_end(Writer& writer) const;

  std::shared_ptr<Recorder> recorder_;
  std::filesystem::path path_;
  Header header_;
  int64_t origin_ns_;
  int64_t prompt_ns_ = 0;  // Spent on writing promptly, by one thread at a time.

  std::mutex mutex_;
  std::optional<Writer> writer_;
  int64_t stopped_ns_ = 0;
  std::string problem_;  // Why draining has stopped.
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace strobe::trace

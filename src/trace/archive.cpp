#include "trace/archive.h"

#include "base/error.h"
#include "base/path.h"
#include "base/try_to.h"

namespace strobe::trace {
namespace {

namespace fs = std::filesystem;

// How much of a streamed trace a killed process loses.
constexpr std::chrono::milliseconds kDrainPeriod{100};

// A link is followed, so that the file is replaced and not the link.
fs::path regular_file(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  require(path.has_filename() && (!fs::exists(status) || fs::is_regular_file(status)),
          "cannot write the trace to '{}', which is not a regular file; give a file's path",
          text_of(path));
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path), ignored);
  return resolved.empty() ? path : resolved;
}

}  // namespace

Archive::Archive(std::shared_ptr<Recorder> recorder, fs::path path, Header header,
                 int64_t origin_ns)
    : recorder_(std::move(recorder)),
      path_(path.empty() ? std::move(path) : regular_file(path)),
      header_(std::move(header)),
      origin_ns_(origin_ns) {
  if (!path_.empty()) writer_.emplace(TraceFile(path_), header_(), origin_ns_);
  if (recorder_->policy().is_drained) thread_ = std::thread([this] { keep_draining(); });
}

Archive::~Archive() {
  try_to([&] { stop(); });
}

void Archive::keep_draining() noexcept {
  try_to([&] {
    while (recorder_->is_open()) {
      if (!recorder_->wait_for_records(kDrainPeriod) && path_.empty()) continue;
      const std::scoped_lock lock(mutex_);
      drain();
      if (!problem_.empty()) return;
    }
  });
}

void Archive::write_promptly() {
  constexpr int64_t kFreeNs = 20'000'000;
  constexpr int64_t kShareOfTime = 50;
  recorder_->on_finish([this] {
    const int64_t start = now_ns();
    if (prompt_ns_ > kFreeNs + (start - origin_ns_) / kShareOfTime) return;
    const std::scoped_lock lock(mutex_);
    drain();
    prompt_ns_ += now_ns() - start;
  });
}

// A flight recorder has forgotten where its time began.
void Archive::write_end(Writer& writer) const {
  if (recorder_->policy().last_runs == 0)
    writer.write_end(stopped_ns_ != 0 ? stopped_ns_ : now_ns());
}

void Archive::drain(bool ends) {
  if (!problem_.empty()) return;
  try {
    recorder_->drain([&](const Batch& batch) {
      if (!writer_) writer_.emplace(TraceFile::temporary(), header_(), origin_ns_);
      writer_->write(batch);
    });
    if (writer_ && ends) write_end(*writer_);
    if (writer_) writer_->flush(recorder_->totals().losses);
  } catch (const std::exception& error) {
    recorder_->stop_waiting();
    problem_ = error.what();
  }
}

void Archive::stop() {
  const int64_t now = now_ns();
  recorder_->close();
  recorder_->on_finish(nullptr);
  std::call_once(joined_, [&] {
    if (thread_.joinable()) thread_.join();
  });
  const std::scoped_lock lock(mutex_);
  const bool is_first = stopped_ns_ == 0;
  if (is_first) stopped_ns_ = now;
  if (path_.empty()) {
    const Losses losses = recorder_->totals().losses;
    require(problem_.empty() || losses.steps + losses.records == 0,
            "records beyond max_bytes were dropped, for want of a temporary file; raise max_bytes "
            "or set TMPDIR. The rest can be saved. The cause: {}",
            problem_);
    return;
  }
  drain(is_first);
  require(problem_.empty(), "{}, and save the recording there", problem_);
}

void Archive::save(const fs::path& target, const std::function<void()>& catch_up) {
  const fs::path file = regular_file(target);
  const std::scoped_lock lock(mutex_);
  const std::vector<BatchPtr> batches = recorder_->whole_runs(catch_up);
  if (file == path_) {
    drain();
    require(problem_.empty(), "{}", problem_);
    return;
  }
  write_file(batches, file);
}

void Archive::save_only(const std::vector<BatchPtr>& batches, const fs::path& target) {
  const std::scoped_lock lock(mutex_);
  write_file(batches, target);
}

void Archive::write_file(const std::vector<BatchPtr>& batches, const fs::path& file) {
  const fs::path scratch = scratch_beside(file);
  try {
    {  // Windows renames no file that is open.
      Writer writer = writer_ ? writer_->fork(TraceFile(scratch))
                              : Writer(TraceFile(scratch), header_(), origin_ns_);
      for (const BatchPtr& batch : batches) writer.write(*batch);
      write_end(writer);
      writer.flush(recorder_->totals().losses);
    }
    fs::rename(scratch, file);
  } catch (...) {
    std::error_code ignored;
    fs::remove(scratch, ignored);
    throw;
  }
}

}  // namespace strobe::trace

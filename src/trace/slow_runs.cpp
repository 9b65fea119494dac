#include "trace/slow_runs.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/path.h"
#include "base/try_to.h"

namespace strobe::trace {
namespace {

// A storm gives so many files at once, and then one in each period. Writing 100 Runs of MiniLM
// takes a thousandth of the period.
constexpr int64_t kFilesAtOnce = 3;
constexpr int64_t kFilePeriodNs = 10'000'000'000;
constexpr size_t kFilesKept = 20;

// It is absolute, since the process may change its working folder.
std::filesystem::path writable_folder(const std::filesystem::path& given) {
  require(!given.empty(), "the traces of slow Runs need a folder; give its path");
  std::filesystem::path folder = std::filesystem::absolute(given) / "";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "cannot make the folder '{}': {}; give the path of a writable folder",
          text_of(given), error.message());
  TraceFile(scratch_beside(folder / "slow"), true).append("");
  return folder;
}

// Processes in different containers may have the same ID.
std::string slow_file_name() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return fmt::format("slow-{}-{}-{:08x}.json",
                     std::chrono::duration_cast<std::chrono::milliseconds>(now).count(),
                     process_id(), std::random_device()());
}

}  // namespace

SlowRuns::SlowRuns(std::shared_ptr<Recorder> recorder, Archive& archive, int64_t bound_ns,
                   const std::filesystem::path& folder, std::function<void()> catch_up)
    : recorder_(std::move(recorder)),
      archive_(archive),
      bound_ns_(bound_ns),
      folder_(writable_folder(folder)),
      catch_up_(std::move(catch_up)),
      thread_([this] { keep_saving(); }) {
  recorder_->pin_if([this](Interval run) { return is_worth_a_file(run); });
}

SlowRuns::~SlowRuns() {
  try_to([&] { stop(); });
}

void SlowRuns::stop() {
  recorder_->close();
  std::call_once(joined_, [&] { thread_.join(); });
}

SlowRuns::Status SlowRuns::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

bool SlowRuns::is_worth_a_file(Interval run) {
  if (run.end_ns - run.start_ns <= bound_ns_) return false;
  const std::scoped_lock lock(mutex_);
  ++status_.slow_runs;
  const int64_t until_ns = std::max(rationed_ns_, run.end_ns) + kFilePeriodNs;
  if (due_ == kFilesAtOnce || until_ns > run.end_ns + kFilesAtOnce * kFilePeriodNs) return false;
  rationed_ns_ = until_ns;
  ++due_;
  return true;
}

void SlowRuns::keep_saving() noexcept {
  try_to([&] {
    while (recorder_->wait_for_pin()) {
      std::string problem;
      try {
        save(recorder_->take_pinned(catch_up_));
      } catch (const std::exception& error) {
        problem = error.what();
      }
      const std::scoped_lock lock(mutex_);
      --due_;
      status_.saved += problem.empty() ? 1 : 0;
      status_.problem = std::move(problem);
    }
  });
}

void SlowRuns::save(const std::vector<BatchPtr>& batches) {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);  // Someone may have cleared it away.
  const std::filesystem::path file = folder_ / slow_file_name();
  archive_.save_only(batches, file);
  files_.push_back(file);
  if (files_.size() <= kFilesKept) return;
  std::filesystem::remove(files_.front(), ignored);
  files_.pop_front();
}

}  // namespace strobe::trace

#include "cuda/runtime/stream.h"

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "cuda/runtime/device_wait.h"

namespace strobe::cuda {
namespace {

thread_local CUstream last_used = nullptr;
std::atomic<uint64_t> all_submissions = 0;

struct Registry {
  std::mutex mutex;
  std::map<std::pair<int, CUstream>, std::weak_ptr<Stream>> streams;
};

Registry& registry() {
  static Registry& all = *new Registry;  // Never destroyed: sessions may outlive static objects.
  return all;
}

std::shared_ptr<Stream> find_or_add(const Gpu& gpu, CUstream handle, Owned<CUstream> owner) {
  const std::scoped_lock lock(registry().mutex);
  auto& streams = registry().streams;
  if (auto known = streams[{gpu.ordinal, handle}].lock()) return known;
  std::erase_if(streams, [](const auto& entry) { return entry.second.expired(); });
  auto stream = std::make_shared<Stream>(gpu, handle, std::move(owner));
  streams[{gpu.ordinal, handle}] = stream;
  return stream;
}

}  // namespace

Owned<CUstream> make_stream(const Gpu& gpu) {
  CUstream stream = nullptr;
  check(driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return own(gpu, stream, driver().StreamDestroy);
}

std::shared_ptr<Stream> Stream::create(const Gpu& gpu) {
  const CurrentContext context(gpu);
  Owned<CUstream> owner = make_stream(gpu);
  CUstream handle = owner.get();
  return find_or_add(gpu, handle, std::move(owner));
}

std::shared_ptr<Stream> Stream::of(const Gpu& gpu, void* handle) {
  return find_or_add(gpu, static_cast<CUstream>(handle), nullptr);
}

std::vector<std::shared_ptr<Stream>> Stream::busy(const Gpu& gpu) {
  std::vector<std::shared_ptr<Stream>> found;
  {
    const std::scoped_lock lock(registry().mutex);
    for (const auto& [key, stream] : registry().streams) {
      if (key.first == gpu.ordinal) found.push_back(stream.lock());
    }
  }
  std::erase_if(found, [](const auto& stream) {
    return !stream || stream->completed() >= stream->submitted();
  });
  return found;
}

void Stream::wait_for_all(const Gpu& gpu) {
  for (const std::shared_ptr<Stream>& stream : busy(gpu)) stream->wait();
}

void Stream::wait_for_device(const Gpu& gpu) {
  std::vector<std::pair<std::shared_ptr<Stream>, uint64_t>> covered;
  for (const std::shared_ptr<Stream>& stream : busy(gpu))
    covered.emplace_back(stream, stream->submitted());
  wait_for_all_work(gpu);
  for (const auto& [stream, submitted] : covered) stream->complete_up_to(submitted);
}

void Stream::wait_for_this_thread(const Gpu& gpu) { of(gpu, last_used)->wait(); }

// Memory that was freed under this stream's work counts as idle once the stream is gone.
Stream::~Stream() {
  if (completed_ < submitted_)
    release_in_context(gpu_, [&] { driver().StreamSynchronize(handle_); });
}

uint64_t Stream::now() { return all_submissions; }

void Stream::count_submission() {
  const std::scoped_lock lock(mutex_);  // Threads that share a stream must not set it back.
  latest_ = ++all_submissions;
  ++submitted_;
}

void Stream::submit(const std::function<void(CUstream)>& enqueue) {
  // Counted last, also on failure, so that a concurrent wait cannot take it for finished.
  const std::unique_ptr<Stream, void (*)(Stream*)> count(
      this, [](Stream* self) { self->count_submission(); });
  const CurrentContext context(gpu_);
  last_used = handle_;
  enqueue(handle_);
}

void Stream::check_at_finish(Check check) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(checks_, check) == 0) checks_.push_back(std::move(check));
}

void Stream::wait() {
  const uint64_t target = submitted_;
  if (completed_ >= target) return;
  const auto synchronise = [&] {
    const CurrentContext context(gpu_);
    check(driver().StreamSynchronize(handle_), "finish its work");
  };
  try {
    synchronise();
  } catch (...) {
    // The caller will free host memory, which a queued copy may use unless the context is lost.
    try_to(synchronise);
    throw;
  }
  complete_up_to(target);
}

void Stream::complete_up_to(uint64_t submission) {
  const std::scoped_lock lock(mutex_);
  completed_ = std::max<uint64_t>(completed_, submission);
}

void Stream::finish() {
  std::vector<Check> due;
  {
    const std::scoped_lock lock(mutex_);
    due = std::exchange(checks_, {});
  }
  wait();
  // All are run, since each also clears what it found.
  std::exception_ptr first;
  for (const Check& check : due) {
    try {
      (*check)();
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace strobe::cuda

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/api/gpu.h"

namespace strobe::cuda {

// A CUDA stream that knows, without asking the driver, which of our work on it is surely done.
// Safe to use from any thread.
class Stream {
 public:
  static std::shared_ptr<Stream> create(const Gpu& gpu);
  // The one object for a handle. If the handle is not ours it is borrowed; null is CUDA's default.
  static std::shared_ptr<Stream> of(const Gpu& gpu, void* handle);
  // The GPU's streams that may have unfinished work of ours.
  static std::vector<std::shared_ptr<Stream>> busy(const Gpu& gpu);
  static void wait_for_all(const Gpu& gpu);
  // For the work of PyTorch and all others too. It breaks no other thread's capture.
  static void wait_for_device(const Gpu& gpu);
  // For the stream to which this thread last submitted work.
  static void wait_for_this_thread(const Gpu& gpu);

  Stream(const Gpu& gpu, CUstream handle, Owned<CUstream> owner)
      : gpu_(gpu), handle_(handle), owner_(std::move(owner)) {}
  ~Stream();

  const Gpu& gpu() const { return gpu_; }
  CUstream handle() const { return handle_; }

  // Whether ORT has it from us, and so calls `finish` as a Run ends. Nobody does so for another
  // provider's stream, or for CUDA's default.
  bool is_managed() const { return managers_ > 0; }
  void add_manager() { ++managers_; }
  void remove_manager() { --managers_; }

  // Runs `enqueue` in the GPU's context. All our work on the stream must be queued through this.
  void submit(const std::function<void(CUstream)>& enqueue);
  // Counts submissions: all so far, and those known to be finished.
  uint64_t submitted() const { return submitted_; }
  uint64_t completed() const { return completed_; }
  // A moment among the submissions of all streams, and whether one of this stream's ended later.
  static uint64_t now();
  bool has_submitted_since(uint64_t moment) const { return latest_ > moment; }

  // Has the next `finish` run `check` once the work so far is done. It may throw.
  using Check = std::shared_ptr<const std::function<void()>>;
  void check_at_finish(Check check);

  void wait();
  // Waits, and reports what the work found wrong.
  void finish();

 private:
  void count_submission();
  void complete_up_to(uint64_t submission);

  const Gpu& gpu_;
  CUstream handle_;
  Owned<CUstream> owner_;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> completed_ = 0;
  std::atomic<uint64_t> latest_ = 0;
  std::atomic<int> managers_ = 0;
  std::mutex mutex_;
  std::vector<Check> checks_;
};

// A stream that waits for no other. The context must be current.
Owned<CUstream> make_stream(const Gpu& gpu);

}  // namespace strobe::cuda

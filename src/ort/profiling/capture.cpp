#include "ort/profiling/capture.h"

#include "base/try_to.h"
#include "cuda/runtime/stream.h"

namespace strobe::ort {

trace::Timing Capture::include(const cuda::Gpu* gpu) {
  if (!times_steps_) return trace::Timing::None;
  if (gpu == nullptr) return trace::Timing::Host;
  const std::scoped_lock lock(mutex_);
  gpus_.insert(gpu);
  if (timing_ != trace::Timing::Host || !recorder_->is_open()) return timing_;
  try {
    subscription_.emplace(recorder_);
    timing_ = trace::Timing::Cupti;
  } catch (const std::exception& error) {
    timing_note_ = error.what();
    timing_ = trace::Timing::CudaEvents;
  }
  return timing_;
}

trace::Timing Capture::timing() const {
  const std::scoped_lock lock(mutex_);
  return timing_;
}

std::string Capture::timing_note() const {
  const std::scoped_lock lock(mutex_);
  return timing_note_;
}

// A failure here is the next Run's to report.
void Capture::wait_for_gpus() const {
  for (const cuda::Gpu* gpu : gpus_) {
    try_to([&] {
      for (const std::shared_ptr<cuda::Stream>& stream : cuda::Stream::busy(*gpu)) {
        const cuda::CurrentContext context(*gpu);
        CUstreamCaptureStatus status{};  // Waiting would break a capture of its owner's.
        const CUresult asked = cuda::driver().StreamIsCapturing(stream->handle(), &status);
        if (asked == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE) stream->wait();
      }
    });
  }
}

void Capture::collect() {
  if (!recorder_->is_open()) return;
  const std::scoped_lock lock(mutex_);
  if (!subscription_) return;
  wait_for_gpus();
  subscription_->collect();
}

void Capture::stop() {
  if (!recorder_->is_open()) return;
  const std::scoped_lock lock(mutex_);
  recorder_->seal();
  if (subscription_) wait_for_gpus();
  subscription_.reset();
  recorder_->close();
}

}  // namespace strobe::ort

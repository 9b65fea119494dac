#include "ort/gpu/provider.h"

#include <limits>

#include "base/try_to.h"
#include "cuda/backend.h"
#include "cuda/runtime/copies.h"
#include "ort/gpu/memory.h"
#include "ort/gpu/stream.h"
#include "ort/gpu/stream_sharing.h"
#include "ort/gpu/transfer.h"

namespace strobe::ort {
namespace {

OrtStatus* make_copy_kernel(void*, const OrtKernelInfo*, OrtKernelImpl** made) noexcept {
  return guarded([&] {
    auto kernel = std::make_unique<OrtKernelImpl>();
    kernel->ort_version_supported = ORT_API_VERSION;
    kernel->Release = [](OrtKernelImpl* self) noexcept { delete self; };
    kernel->Compute = [](OrtKernelImpl*, OrtKernelContext* raw) noexcept {
      return guarded([&] {
        const Ort::KernelContext context(raw);
        const Ort::ConstValue input = context.GetInput(0);
        copy_tensor(input, context.GetOutput(0, input.GetTensorTypeAndShapeInfo().GetShape()),
                    context.GetGPUComputeStream(), Source::Temporary);
      });
    };
    *made = kernel.release();
  });
}

// ORT puts these nodes between our partitions and the CPU provider's. Without kernels of ours it
// would run them on the host, and hand the partitions host pointers.
void add_copy_kernels(Ort::KernelRegistry& registry) {
  for (const bool to_host : {false, true}) {
    Ort::KernelDefBuilder builder;
    builder.SetOperatorType(to_host ? "MemcpyToHost" : "MemcpyFromHost")
        .SetDomain("")
        .SetSinceVersion(1, std::numeric_limits<int>::max())
        .SetExecutionProvider(kGpuProvider);
    if (to_host) {
      builder.SetOutputMemType(0, OrtMemTypeCPUOutput);
    } else {
      builder.SetInputMemType(0, OrtMemTypeCPUInput);
    }
    Ort::ThrowOnError(registry.AddKernel(builder.Build(), make_copy_kernel, nullptr));
  }
}

// One session's streams. ORT asks for one on each new thread and releases it once the thread has
// ended. A frame serves only its own stream, so with new streams a server that starts a thread for
// each request would strand an arena and its graphs every time. Safe to use from any thread.
class StreamPool {
 public:
  // A stream that nobody else has. It comes back when the last copy goes, and may outlive the pool.
  std::shared_ptr<cuda::Stream> lease(const cuda::Gpu& gpu) {
    std::shared_ptr<cuda::Stream> stream;
    if (const std::scoped_lock lock(idle_->mutex); !idle_->streams.empty()) {
      stream = std::move(idle_->streams.back());
      idle_->streams.pop_back();
    }
    if (!stream) stream = cuda::Stream::create(gpu);
    return {stream.get(), [idle = idle_, stream](cuda::Stream*) {
              try_to([&] { stream->wait(); });  // As destroying it would.
              try_to([&] {
                const std::scoped_lock lock(idle->mutex);
                idle->streams.push_back(stream);
              });
            }};
  }

 private:
  struct Idle {
    std::mutex mutex;
    std::vector<std::shared_ptr<cuda::Stream>> streams;
  };

  std::shared_ptr<Idle> idle_ = std::make_shared<Idle>();
};

class GpuProvider final : public Provider {
 public:
  GpuProvider(const cuda::Gpu& gpu, const OrtSessionOptions& options, const OrtLogger& logger)
      : Provider(kGpuProvider, logger) {
    add_copy_kernels(kernels());
    set_device_copy([&gpu](void* to, const void* from, int64_t bytes, void* stream) {
      cuda::copy_on_device(*cuda::Stream::of(gpu, stream), to, from, bytes);
    });
    start(
        options,
        [&](const runtime::Options& chosen, const Warn& warn) {
          device_ = std::make_shared<cuda::Device>(gpu, chosen, warn);
          return std::make_shared<runtime::Session>(chosen, cuda::make_backend(device_));
        },
        &gpu);
    defer_errors([&] {
      const int64_t wanted = device_->options().device_id;
      require(wanted == 0 || wanted == gpu.ordinal,
              "the option device_id is {}, but the session was given GPU {}; leave the option out",
              wanted, gpu.ordinal);
      cuda::nvrtc_options(gpu.architecture);
    });

    CreateAllocator = [](OrtEp* self, const OrtMemoryInfo* memory,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] {
        *allocator = make_allocator(memory, of(self).device_->pool(),
                                    [weak = std::weak_ptr(of(self).state())] {
                                      if (const std::shared_ptr<SessionState> state = weak.lock())
                                        state->trim();
                                    });
      });
    };
    CreateSyncStreamForDevice = [](OrtEp* self, const OrtMemoryDevice*,
                                   OrtSyncStreamImpl** stream) noexcept {
      return guarded([&] { *stream = make_sync_stream(of(self).next_stream()); });
    };
    Sync = [](OrtEp* self) noexcept {
      return guarded([&] { cuda::Stream::wait_for_device(of(self).device_->gpu()); });
    };
  }

 private:
  static GpuProvider& of(OrtEp* self) { return *static_cast<GpuProvider*>(self); }

  void on_declining() override {
    if (has_other_gpu_provider()) yielded_.begin();
  }
  void on_run_start() override { yielded_.end(); }

  std::shared_ptr<cuda::Stream> next_stream() {
    const runtime::Options& options = device_->options();
    if (options.user_compute_stream != 0) {
      return cuda::Stream::of(device_->gpu(), cuda::from_device(options.user_compute_stream));
    }
    if (!options.use_ep_level_unified_stream) return streams_.lease(device_->gpu());
    const std::scoped_lock lock(unifying_);
    if (!unified_) unified_ = streams_.lease(device_->gpu());
    return unified_;
  }

  std::shared_ptr<cuda::Device> device_;
  StreamPool streams_;
  std::mutex unifying_;
  std::shared_ptr<cuda::Stream> unified_;
  YieldedStreams yielded_;
};

}  // namespace

std::unique_ptr<Provider> make_gpu_provider(const cuda::Gpu& gpu, const OrtSessionOptions& options,
                                            const OrtLogger& logger) {
  return std::make_unique<GpuProvider>(gpu, options, logger);
}

}  // namespace strobe::ort

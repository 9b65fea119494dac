#include "ort/gpu/stream.h"

#include "base/sanitizers.h"

namespace strobe::ort {
namespace {

// With parallel execution ORT passes one among its threads. It keeps this order: creation,
// activation, the waits, which may overlap, and release.
class Notification : public OrtSyncNotificationImpl {
 public:
  explicit Notification(std::shared_ptr<cuda::Stream> stream)
      : OrtSyncNotificationImpl{}, stream_(std::move(stream)) {
    using Self = OrtSyncNotificationImpl*;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self self) noexcept {
      happens_after(&of(self).event_);
      delete &of(self);
    };
    Activate = [](Self self) noexcept {
      return use(self, [&] {
        of(self).activate();
        happens_before(self);
      });
    };
    WaitOnDevice = [](Self self, OrtSyncStream* consumer) noexcept {
      return use(self, [&] { of(self).make_wait(Ort::GetApi().SyncStream_GetHandle(consumer)); });
    };
    WaitOnHost = [](Self self) noexcept { return use(self, [&] { of(self).wait(); }); };
    happens_before(static_cast<Self>(this));
  }

 private:
  static Notification& of(OrtSyncNotificationImpl* self) {
    return *static_cast<Notification*>(self);
  }

  template <typename Action>
  static OrtStatus* use(OrtSyncNotificationImpl* self, Action action) noexcept {
    happens_after(self);
    OrtStatus* status = guarded(action);
    happens_before(&of(self).event_);
    return status;
  }

  // Most notifications follow a copy to the host, which has already waited, and need no event.
  void activate() {
    if (stream_->completed() >= stream_->submitted()) return;
    const cuda::CurrentContext context(stream_->gpu());
    if (!event_) event_ = make_event(stream_->gpu(), CU_EVENT_DISABLE_TIMING);
    cuda::check(cuda::driver().EventRecord(event_.get(), stream_->handle()), "record an event");
  }

  void make_wait(void* consumer) const {
    if (!event_) return;
    cuda::Stream::of(stream_->gpu(), consumer)->submit([&](CUstream handle) {
      cuda::check(cuda::driver().StreamWaitEvent(handle, event_.get(), 0), "order two streams");
    });
  }

  void wait() const {
    if (!event_) return;
    const cuda::CurrentContext context(stream_->gpu());
    cuda::check(cuda::driver().EventSynchronize(event_.get()), "finish its work");
  }

  std::shared_ptr<cuda::Stream> stream_;
  cuda::Owned<CUevent> event_;
};

class SyncStream : public OrtSyncStreamImpl {
 public:
  explicit SyncStream(std::shared_ptr<cuda::Stream> stream)
      : OrtSyncStreamImpl{}, stream_(std::move(stream)) {
    using Self = OrtSyncStreamImpl*;
    ort_version_supported = ORT_API_VERSION;
    Release = [](Self self) noexcept { delete &of(self); };
    GetHandle = [](Self self) noexcept -> void* { return of(self).stream_->handle(); };
    CreateNotification = [](Self self, OrtSyncNotificationImpl** notification) noexcept {
      return guarded(
          [&] { *notification = std::make_unique<Notification>(of(self).stream_).release(); });
    };
    Flush = [](Self self) noexcept { return guarded([&] { of(self).stream_->finish(); }); };
    // ORT calls this first, and only if the Run is to be synchronised. It ignores Flush's status.
    OnSessionRunEnd = Flush;
    stream_->add_manager();
  }
  ~SyncStream() { stream_->remove_manager(); }
  SyncStream(const SyncStream&) = delete;
  SyncStream& operator=(const SyncStream&) = delete;

 private:
  static SyncStream& of(OrtSyncStreamImpl* self) { return *static_cast<SyncStream*>(self); }

  std::shared_ptr<cuda::Stream> stream_;
};

}  // namespace

OrtSyncStreamImpl* make_sync_stream(std::shared_ptr<cuda::Stream> stream) {
  return new SyncStream(std::move(stream));
}

}  // namespace strobe::ort

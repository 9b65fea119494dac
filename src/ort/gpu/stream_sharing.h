#pragma once

#include <atomic>
#include <memory>

// ORT gives all of a session's GPU nodes the streams of the first provider that offers any. Its
// CUDA provider casts them to a class of its own, so it must never get Strobe's; Strobe needs only
// a handle, and can do without. So a session in which it may leave nodes to such a provider offers
// none.
namespace strobe::ort {

// Whether the process has another provider for NVIDIA's GPUs. ORT does not tell a plugin which
// providers follow it in a session.
bool has_other_gpu_provider();

// ORT asks the factory, and not the provider, whether it has streams. It does so on the thread that
// makes the session, after the claims and before the first Run.
class YieldedStreams {
 public:
  // Called as a provider is made, since the thread's earlier session may not have run yet.
  YieldedStreams();
  ~YieldedStreams() { end(); }
  YieldedStreams(const YieldedStreams&) = delete;
  YieldedStreams& operator=(const YieldedStreams&) = delete;

  void begin();
  // From any thread.
  void end();

  static bool on_this_thread() noexcept;

 private:
  std::shared_ptr<std::atomic<bool>> is_on_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace strobe::ort

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "ort/api.h"
#include "ort/provider/control_flow.h"
#include "ort/provider/graph_compiler.h"
#include "ort/provider/session_state.h"

namespace strobe::ort {

// The execution provider of one ORT session.
class Provider : public OrtEp {
 public:
  using Warn = std::function<void(const std::string&)>;
  using MakeSession =
      std::function<std::shared_ptr<runtime::Session>(const runtime::Options&, const Warn&)>;

  Provider(const char* name, const OrtLogger& logger);
  virtual ~Provider() = default;

  // Reads the options and makes the session. Must be called before ORT gets the provider.
  void start(const OrtSessionOptions& options, const MakeSession& make_session,
             const cuda::Gpu* gpu = nullptr);

 protected:
  // ORT only logs an error from GetCapability, and Python answers one from CreateEp by going on
  // without us. Such an error is kept, and thrown from the next call whose failure counts.
  void defer_errors(const std::function<void()>& body);

  // Told of each graph in which Strobe leaves nodes to the providers after it.
  virtual void on_declining() {}
  virtual void on_run_start() {}

  const std::shared_ptr<SessionState>& state() const { return state_; }

  // What ORT runs by itself on this device. Until a subclass says otherwise, memory is the host's.
  Ort::KernelRegistry& kernels() { return kernels_; }
  void set_device_copy(decltype(ControlFlow::copy) copy) { control_flow_.copy = std::move(copy); }

 private:
  static Provider& of(OrtEp* self) { return *static_cast<Provider*>(self); }

  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& support);
  void start_run(const OrtRunOptions* options);
  void end_run(const OrtRunOptions* options, bool waits);
  void set_dynamic_options(std::span<const char* const> keys, const char* const* values);

  void throw_deferred_error() const;

  const char* name_;
  const OrtLogger& logger_;
  std::shared_ptr<SessionState> state_ = std::make_shared<SessionState>();
  std::unique_ptr<GraphCompiler> compiler_;
  std::string compatibility_;
  ControlFlow control_flow_;
  Ort::KernelRegistry kernels_;
  std::string deferred_error_;
  std::once_flag first_run_;
};

}  // namespace strobe::ort

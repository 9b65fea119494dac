#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "ort/profiling/run_scopes.h"
#include "ort/provider/warm_start.h"
#include "runtime/stage.h"

namespace strobe::ort {

// What Strobe has made of one ORT session, kept for whoever asks. Safe to use from any thread.
class SessionState {
 public:
  // It comes before any other thread sees the state. `gpu` is null on the CPU.
  void set_session(const std::shared_ptr<runtime::Session>& session, const cuda::Gpu* gpu);

  const std::shared_ptr<runtime::Session>& session() const { return session_; }
  const cuda::Gpu* gpu() const { return runs_->subject().gpu; }
  Outline& outline() const { return *outline_; }
  const std::shared_ptr<RunScopes>& runs() const { return runs_; }

  void add_stage(std::shared_ptr<runtime::Stage> stage);

  // These are only for the thread that makes the session.
  WarmStart& warm_start() { return warm_start_; }
  void warm_up() {
    warm_start_.warm(*session_, [this](const std::string& text) { warn_once(text); });
  }

  // Only while the provider, whose logger it is, lives.
  void set_logger(const OrtLogger& logger) { logger_ = &logger; }
  void warn_once(const std::string& text);

  // Of this thread's Run, if it has one.
  runtime::Deadline deadline() const;
  void set_deadline(const runtime::Deadline& deadline) const;

  // Frees the memory that is kept only for reuse.
  void trim();

  // The JSON of strobe_describe_session.
  std::string describe() const;

 private:
  std::shared_ptr<runtime::Session> session_;
  std::shared_ptr<Outline> outline_ = std::make_shared<Outline>();
  std::shared_ptr<RunScopes> runs_;
  const OrtLogger* logger_ = nullptr;
  WarmStart warm_start_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<runtime::Stage>> stages_;
  std::set<std::string> warnings_;
};

}  // namespace strobe::ort

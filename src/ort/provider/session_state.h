#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "ort/profiling/run_scopes.h"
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

  // False if the session has had this warning before.
  bool add_warning(const std::string& text);

  // Frees the memory that is kept only for reuse.
  void trim();

  // The JSON of strobe_describe_session.
  std::string describe() const;

 private:
  std::shared_ptr<runtime::Session> session_;
  std::shared_ptr<Outline> outline_ = std::make_shared<Outline>();
  std::shared_ptr<RunScopes> runs_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<runtime::Stage>> stages_;
  std::set<std::string> warnings_;
};

}  // namespace strobe::ort

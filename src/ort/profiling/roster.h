#pragma once

#include <memory>
#include <string>

#include "ort/profiling/recording.h"
#include "ort/provider/session_state.h"

// The process's sessions and open recordings. It keeps none of them alive.
namespace strobe::ort {

// `state` is null if the session is only observed.
struct NamedSession {
  std::shared_ptr<RunScopes> runs;
  std::shared_ptr<SessionState> state;
};

// Acts on the keys of SetEpDynamicOptions that strobe.h defines.
void take_dynamic_options(std::span<const char* const> keys, const char* const* values,
                          const NamedSession& session, Outline& outline);
// Both are null if no live session has the name.
NamedSession find_session(const std::string& name);

// Before a session's first Run. The recordings of all sessions then listen to it.
void enrol(const std::shared_ptr<RunScopes>& session);
void enrol(Recording& recording, bool wants_all_sessions);
void withdraw(const Recording& recording);

// Gives it to every open recording.
void add_span(trace::Span span);

}  // namespace strobe::ort

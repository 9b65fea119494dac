#include "ort/profiling/roster.h"

#include <map>
#include <mutex>

#include "strobe/strobe.h"

namespace strobe::ort {
namespace {

struct Roster {
  struct Named {
    std::weak_ptr<RunScopes> runs;
    std::weak_ptr<SessionState> state;
  };
  struct Open {
    Recording* recording;
    bool wants_all_sessions;
  };

  std::mutex& mutex = fork_safe_mutex();  // Under `strobe run`, each child starts a recording.
  std::map<std::string, Named> names;
  std::vector<std::weak_ptr<RunScopes>> sessions;
  std::vector<Open> recordings;
  uint64_t spans = 0;
};

Roster& roster() {
  static Roster& all = *new Roster;  // Never destroyed: sessions may outlive static objects.
  return all;
}

void name_session(const std::string& name, const NamedSession& session) {
  const std::scoped_lock lock(roster().mutex);
  std::erase_if(roster().names, [&](const auto& entry) {
    return entry.second.runs.expired() || entry.second.runs.lock() == session.runs;
  });
  roster().names[name] = {session.runs, session.state};
}

}  // namespace

// Every provider of the session gets every key, so the others' keys are not errors.
void take_dynamic_options(std::span<const char* const> keys, const char* const* values,
                          const NamedSession& session, Outline& outline) {
  for (size_t index = 0; index < keys.size(); ++index) {
    const std::string_view key = keys[index];
    if (key == STROBE_SESSION_NAME_KEY) name_session(values[index], session);
    if (key == STROBE_SESSION_FACTS_KEY) outline.introduce(values[index]);
  }
}

NamedSession find_session(const std::string& name) {
  const std::scoped_lock lock(roster().mutex);
  const auto found = roster().names.find(name);
  if (found == roster().names.end()) return {};
  return {found->second.runs.lock(), found->second.state.lock()};
}

void enrol(const std::shared_ptr<RunScopes>& session) {
  const std::scoped_lock lock(roster().mutex);
  std::erase_if(roster().sessions, [](const auto& known) { return known.expired(); });
  roster().sessions.push_back(session);
  for (const auto& [recording, wants_all_sessions] : roster().recordings) {
    if (wants_all_sessions && recording->is_usable()) recording->listen_to(*session);
  }
}

void enrol(Recording& recording, bool wants_all_sessions) {
  const std::scoped_lock lock(roster().mutex);
  for (const std::weak_ptr<RunScopes>& known : roster().sessions) {
    const std::shared_ptr<RunScopes> session = wants_all_sessions ? known.lock() : nullptr;
    if (session) recording.listen_to(*session);
  }
  roster().recordings.push_back({&recording, wants_all_sessions});
}

void withdraw(const Recording& recording) {
  const std::scoped_lock lock(roster().mutex);
  std::erase_if(roster().recordings,
                [&](const Roster::Open& open) { return open.recording == &recording; });
}

void add_span(trace::Span span) {
  std::vector<std::shared_ptr<trace::Recorder>> recorders;
  std::unique_lock lock(roster().mutex);
  const uint64_t number = ++roster().spans;
  for (const Roster::Open& open : roster().recordings)
    recorders.push_back(open.recording->recorder());
  lock.unlock();
  const auto shared = std::make_shared<const trace::Span>(std::move(span));
  for (const std::shared_ptr<trace::Recorder>& recorder : recorders) {
    recorder->add({.tag = number, .thread = thread_id(), .span = shared});
  }
}

}  // namespace strobe::ort

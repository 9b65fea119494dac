// The part of the C API whose failures strobe_last_error explains.

#include <cstring>

#include "base/path.h"
#include "base/try_to.h"
#include "ort/profiling/roster.h"
#include "strobe/strobe.h"

struct StrobeRecording : strobe::ort::Recording {
  using Recording::Recording;
};

namespace {

thread_local std::string last_error;

template <typename Body>
int succeeds(const Body& body) noexcept {
  try {
    body();
    return 1;
  } catch (const std::exception& error) {
    strobe::try_to([&] { last_error = error.what(); });
  } catch (...) {
    last_error = "unknown error";
  }
  return 0;
}

template <typename Make>
char* copy_of(const Make& make) noexcept {
  char* text = nullptr;
  succeeds([&] { text = strdup(make().c_str()); });
  return text;
}

std::filesystem::path path_of(const char* text) {
  return strobe::path_from_text(text != nullptr ? text : "");
}

// On one line, as each event of a trace is.
std::string checked_object(const char* json) {
  const auto parsed = strobe::ort::Json::parse(json != nullptr ? json : "{}", nullptr, false);
  strobe::require(parsed.is_object(), "the text is not a JSON object");
  return strobe::ort::dump(parsed);
}

template <typename Recording>
Recording& checked(Recording* recording) {
  strobe::require(recording != nullptr,
                  "the recording is null; get one from strobe_start_recording");
  return *recording;
}

StrobeRecording* start_recording(const char* const* sessions, int64_t count, const char* path,
                                 int64_t last_runs, int64_t max_bytes, bool times_steps) {
  StrobeRecording* recording = nullptr;
  succeeds([&] {
    strobe::require(count == 0 || (count > 0 && sessions != nullptr),
                    "give the names of the sessions and their count, or a count of 0 for all");
    StrobeRecording::Request request{{}, path_of(path), last_runs, max_bytes, times_steps};
    for (const char* name : std::span(sessions, count)) {
      const auto runs = name != nullptr ? strobe::ort::find_session(name).runs : nullptr;
      strobe::require(runs != nullptr,
                      "no session of Strobe's has that name; set the dynamic option {} first",
                      STROBE_SESSION_NAME_KEY);
      if (std::ranges::count(request.sessions, runs) == 0) request.sessions.push_back(runs);
    }
    recording = new StrobeRecording(request);
  });
  return recording;
}

}  // namespace

const char* strobe_last_error() { return last_error.c_str(); }

StrobeRecording* strobe_start_recording(const char* session, const char* path, int64_t last_runs,
                                        int64_t max_bytes) {
  return strobe_start_recording_of(&session, 1, path, last_runs, max_bytes);
}

StrobeRecording* strobe_start_recording_of(const char* const* sessions, int64_t count,
                                           const char* path, int64_t last_runs, int64_t max_bytes) {
  return start_recording(sessions, count, path, last_runs, max_bytes, true);
}

StrobeRecording* strobe_start_recording_without_steps(const char* const* sessions, int64_t count,
                                                      const char* path, int64_t last_runs,
                                                      int64_t max_bytes) {
  return start_recording(sessions, count, path, last_runs, max_bytes, false);
}

int strobe_can_record(const char* session) {
  bool is_found = false;
  succeeds([&] { is_found = session != nullptr && strobe::ort::find_session(session).runs; });
  return is_found ? 1 : 0;
}

int64_t strobe_now_ns() { return strobe::trace::now_ns(); }

int strobe_add_span(const char* name, const char* args, int64_t start_ns) {
  const int64_t end_ns = strobe::trace::now_ns();
  return succeeds([&] {
    strobe::require(name != nullptr, "a span needs a name");
    strobe::ort::add_span({name, checked_object(args), {std::min(start_ns, end_ns), end_ns}});
  });
}

int strobe_set_next_inputs(const char* shapes) {
  return succeeds([&] { strobe::ort::set_next_inputs(checked_object(shapes)); });
}

int strobe_check_option(const char* key, const char* value) {
  return succeeds([&] {
    strobe::require(key != nullptr && value != nullptr, "an option needs a key and a value");
    strobe::runtime::parse_options({{key, value}});
  });
}

int strobe_stop_recording(StrobeRecording* recording) {
  return succeeds([&] { checked(recording).stop(); });
}

int strobe_save_recording(StrobeRecording* recording, const char* path) {
  return succeeds([&] { checked(recording).save(path_of(path)); });
}

char* strobe_describe_recording(const StrobeRecording* recording) {
  return copy_of([&] { return checked(recording).describe(); });
}

int strobe_save_slow_runs(StrobeRecording* recording, double above_ms, const char* folder) {
  return succeeds([&] { checked(recording).save_slow_runs(above_ms, path_of(folder)); });
}

char* strobe_start_counting(StrobeRecording* recording) {
  return copy_of([&] { return checked(recording).start_counting(); });
}

char* strobe_describe_counts(StrobeRecording* recording) {
  return copy_of([&] { return checked(recording).describe_counts(); });
}

void strobe_release_recording(StrobeRecording* recording) {
  if (recording == nullptr || !recording->is_usable()) return;
  strobe::try_to([&] { recording->stop(); });
  delete recording;
}

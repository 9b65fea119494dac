/* Strobe's C API. The library is loaded into ONNX Runtime with RegisterExecutionProviderLibrary;
 * these functions add what ONNX Runtime has no call for. All are safe to call from any thread.
 * Texts and paths are UTF-8. */
#ifndef STROBE_STROBE_H_
#define STROBE_STROBE_H_

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this is C. */

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#define STROBE_API __attribute__((visibility("default")))
#elif defined(STROBE_BUILDING)
#define STROBE_API __declspec(dllexport)
#else
#define STROBE_API __declspec(dllimport)
#endif

/* Passed to OrtApi::SetEpDynamicOptions, this key gives a session a name of the caller's choice,
 * by which the functions below find it. A new name replaces the old one. */
#define STROBE_SESSION_NAME_KEY "ep.dynamic.strobe.session_name"

/* With this key, the value is a JSON object of what only the session's owner knows. Traces then
 * have its members: `threads`, and `modules`, which gives the module of each node by name. */
#define STROBE_SESSION_FACTS_KEY "ep.dynamic.strobe.session_facts"

/* The library's version, and the commit that it was built from. The texts are static. */
STROBE_API const char* strobe_version(void);
STROBE_API const char* strobe_commit(void);

/* The provider options, as a JSON array of {key, default, meaning}.
 * Release it with strobe_free. NULL if memory ran out. */
STROBE_API char* strobe_describe_options(void);

/* The operators that Strobe claims, as a JSON array of {name, attributes, declines, inputs,
 * outputs, packed}. `inputs` and `outputs` are the most that a node may use, or null; `packed`
 * lists the inputs that may be 4-bit constants. Release it with strobe_free. NULL if memory ran
 * out. */
STROBE_API char* strobe_describe_operators(void);

/* The nodes that Strobe declined in the session that this thread last began to create, even if that
 * failed, as a JSON array of {node, op, reason}. They are then forgotten. Release it with
 * strobe_free. NULL if memory ran out. */
STROBE_API char* strobe_take_declined(void);

/* Whether a live session that uses Strobe has this name. */
STROBE_API int strobe_has_session(const char* name);

/* What Strobe has made of a session, as the JSON object that docs/python.md describes.
 * Release it with strobe_free. NULL if no live session has the name, or memory ran out. */
STROBE_API char* strobe_describe_session(const char* name);

/* Gives back the memory that the session keeps only for reuse. 0 if that failed, or if no live
 * session has the name. */
STROBE_API int strobe_trim_session(const char* name);

/* The GPUs that the driver reports, as {gpus: [{ordinal, name, architecture}], problem}. `problem`
 * says why none can be used, with the remedy, or is empty. Release it with strobe_free. */
STROBE_API char* strobe_describe_gpus(void);

/* NVIDIA's libraries as a session would find them, which loads them: a JSON array of {name, path,
 * version, problem}. Release it with strobe_free. */
STROBE_API char* strobe_describe_libraries(void);

STROBE_API void strobe_free(char* text);

/* Recordings. Each function gives 0 or NULL if it fails, and strobe_last_error then says why. */

typedef struct StrobeRecording StrobeRecording; /* NOLINT(modernize-use-using) */

/* Records every Run of the named session from now on; ONNX Runtime's profiler may stay off. With a
 * `path`, which may be NULL, the trace is written there as it grows. With `last_runs` above 0, only
 * so many Runs are kept. `max_bytes` caps the memory for records; 0 is 64 MiB. A recording may
 * outlive its session. */
STROBE_API StrobeRecording* strobe_start_recording(const char* session, const char* path,
                                                   int64_t last_runs, int64_t max_bytes);

/* The same for several sessions, in one trace. A `count` of 0 records every session that the
 * process has or will have; with a `path`, each Run is then written as it ends, as far as that
 * takes under 2% of the time. */
STROBE_API StrobeRecording* strobe_start_recording_of(const char* const* sessions, int64_t count,
                                                      const char* path, int64_t last_runs,
                                                      int64_t max_bytes);

/* The same, but no step of Strobe's is timed, so it asks nothing of a GPU or of CUPTI. */
STROBE_API StrobeRecording* strobe_start_recording_without_steps(const char* const* sessions,
                                                                 int64_t count, const char* path,
                                                                 int64_t last_runs,
                                                                 int64_t max_bytes);

/* Whether a live session has this name and either uses Strobe or is observed (docs/profiling.md).
 */
STROBE_API int strobe_can_record(const char* session);

/* Gives the shapes of the inputs in this thread's next Run of an observed session, as a JSON object
 * of arrays by name. Strobe finds those of its own sessions itself. */
STROBE_API int strobe_set_next_inputs(const char* shapes);

/* Adds a span of the caller's own to every open recording. It began at `start_ns`, an earlier value
 * of strobe_now_ns, and ends now. `args` is a JSON object, or NULL. */
STROBE_API int strobe_add_span(const char* name, const char* args, int64_t start_ns);
STROBE_API int64_t strobe_now_ns(void);

/* Fails if the trace could not be written to its path, or if records were dropped for want of a
   temporary file. What was kept can then still be saved elsewhere. */
STROBE_API int strobe_stop_recording(StrobeRecording* recording);

/* Writes all that has been recorded as a trace (docs/trace-format.md), stopped or not. */
STROBE_API int strobe_save_recording(StrobeRecording* recording, const char* path);

/* The JSON object of Recording.statistics in docs/profiling.md. Release it with strobe_free. */
STROBE_API char* strobe_describe_recording(const StrobeRecording* recording);

/* Has a flight recorder, one with `last_runs`, save itself into `folder` after a Run that takes
 * over `above_ms`. The folder is made if need be. docs/profiling.md says how files are rationed.
 * Stopping the recording waits for those that are due, and fails if the latest could not be
 * written. */
STROBE_API int strobe_save_slow_runs(StrobeRecording* recording, double above_ms,
                                     const char* folder);

/* Has a flight recorder of named sessions add up all their Runs from now on. It gives a JSON array
 * with each one's `session`, `model`, `inputs` and `graphs`, as in docs/trace-format.md. Release it
 * with strobe_free. */
STROBE_API char* strobe_start_counting(StrobeRecording* recording);

/* The totals so far, as {bounds_ns, lost_records, sessions: [{session, workloads, node_ns,
 * plannings, planning_ns, memory}]}. A workload has `total_ns`, and `runs` for each bucket of
 * `bounds_ns` and for beyond the last. The first 8 have the shapes of their `inputs`; the others
 * have `log2_size`, of the elements of the first input with a dynamic shape, rounded up. `node_ns`
 * has pairs of a node and the time of the steps named after it. Release it with strobe_free. */
STROBE_API char* strobe_describe_counts(StrobeRecording* recording);

/* Stops it first, if need be. Takes NULL too. */
STROBE_API void strobe_release_recording(StrobeRecording* recording);

/* Says whether another profiler of the process, such as PyTorch's, is tracing with CUPTI: 1 if so,
 * 0 if not, and -1, the default, if that is unknown. CUPTI before 13.2 cannot tell. It holds for
 * the recordings that this thread starts and stops, until it is called again. */
STROBE_API void strobe_set_other_tracing(int is_tracing);

/* 1 if a provider would take this option, and otherwise 0; strobe_last_error then says why. */
STROBE_API int strobe_check_option(const char* key, const char* value);

/* The cause and remedy of this thread's latest failure. Valid until its next. */
STROBE_API const char* strobe_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* STROBE_STROBE_H_ */

/* Reads a trace of Strobe's or of ONNX Runtime's into fixed-size rows. The text passes through a
 * small window and is never held whole. docs/report.md gives the forms and the limits. */
#ifndef STROBE_TRACE_READER_H_
#define STROBE_TRACE_READER_H_

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this header is C too. */

#include "strobe/strobe.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An event with a duration. `track`, `label` and `detail` index the tables of those names. */
struct StrobeParsedEvent {
  int64_t start_ns;
  int64_t duration_ns;
  /* These three are -1 where the event does not say. */
  int64_t parent_start_ns;
  int64_t launch;
  int32_t run;
  int32_t track;
  int32_t label;
  int32_t detail;
};

struct StrobeTraceSource {
  /* Gives up to `capacity` bytes of UTF-8 and returns how many: 0 at the end, -1 to give up. */
  int64_t (*read)(void* context, char* buffer, int64_t capacity);
  /* May be NULL. Is shown each event as valid JSON, after any repair. */
  void (*copy)(void* context, const char* event, int64_t size);
  void* context;
};

struct StrobeParsedTrace;

/* Reads to the end. Release the result with strobe_free_parsed. NULL if memory ran out. */
STROBE_API struct StrobeParsedTrace* strobe_parse_trace(const struct StrobeTraceSource* source);

/* The events, in the file's order. They live as long as the trace. */
STROBE_API const struct StrobeParsedEvent* strobe_parsed_events(
    const struct StrobeParsedTrace* trace, int64_t* count);

/* A JSON object that lives as long as the trace: {error} if the text was refused, and otherwise
 *   tracks, labels, details   the distinct places, identities and sizes of the events
 *   notes, metadata           the events that describe the trace, and its header, as they were
 *   keys                      the first keys of the outer object, if there is one
 *   repaired, damaged         how many events were mended, and how many skipped
 *   first_damage              the byte at which the first skipped one starts
 *   cut, trailing             whether the text ends early, or goes on after the trace */
STROBE_API const char* strobe_parsed_tables(const struct StrobeParsedTrace* trace);

STROBE_API void strobe_free_parsed(struct StrobeParsedTrace* trace);

#ifdef __cplusplus
}
#endif

#endif /* STROBE_TRACE_READER_H_ */

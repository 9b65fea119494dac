#pragma once

#ifdef __MINGW32__
#define __pragma(words) _Pragma(#words)  // CUPTI's headers take all Windows compilers for MSVC.
#endif

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

#include "base/shared_library.h"

#define STROBE_CUPTI_FUNCTIONS(X)      \
  X(GetVersion)                        \
  X(GetResultString)                   \
  X(GetTimestamp)                      \
  X(GetCallbackName)                   \
  X(GetGraphNodeId)                    \
  X(Subscribe)                         \
  X(Unsubscribe)                       \
  X(ActivityRegisterCallbacks)         \
  X(ActivityEnable)                    \
  X(ActivityDisable)                   \
  X(ActivityFlushAll)                  \
  X(ActivityGetNextRecord)             \
  X(ActivityGetNumDroppedRecords)      \
  X(ActivityPushExternalCorrelationId) \
  X(ActivityPopExternalCorrelationId)

namespace strobe::cuda {

// NVIDIA's tracing library, with each function under its name less the "cupti".
struct Cupti {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define STROBE_MEMBER(name) decltype(&cupti##name) name = nullptr;
  STROBE_CUPTI_FUNCTIONS(STROBE_MEMBER)
#undef STROBE_MEMBER
  decltype(&cuptiActivityGetEnabledKinds) ActivityGetEnabledKinds = nullptr;  // Null before 13.2.
  uint32_t version = 0;
};

// Of the IDs that we push. PyTorch takes the two before it, and ORT's CUDA provider UNKNOWN.
inline constexpr auto kMarkKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;

// Finds and loads it without calling it. Throws, with the remedy, if it is not installed.
SharedLibrary open_cupti();

// Loads it on first use. Also throws if there is no driver, without which some versions crash.
const Cupti& cupti();

// Throws unless the call succeeded. `doing` completes "CUPTI failed to ...".
void check(CUptiResult result, const char* doing);

}  // namespace strobe::cuda

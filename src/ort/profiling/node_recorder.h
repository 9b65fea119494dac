#pragma once

#include <memory>

#include "ort/api.h"
#include "ort/profiling/run_scopes.h"

namespace strobe::ort {

// A profiler that gives the nodes that ORT reports to the session's recordings, and adds nothing to
// ORT's own profile. ORT releases it.
OrtEpProfilerImpl* make_node_recorder(std::shared_ptr<RunScopes> runs);

}  // namespace strobe::ort

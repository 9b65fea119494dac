#pragma once

#include <optional>
#include <set>

#include "cuda/api/cupti.h"

// CUPTI has one set of buffers and record kinds for the process, and subscribing does not tell who
// uses them: an old torch.profiler stays subscribed after its trace, and a new one traces without.
namespace strobe::cuda {

// Whether the host program says that another profiler is tracing. It holds for the calling thread.
void set_host_tracing(std::optional<bool> is_tracing);

// The record kinds that any client has enabled, if this CUPTI can tell.
std::optional<std::set<CUpti_ActivityKind>> enabled_kinds();

// Whether a client traces that is not the one with these kinds enabled, if that can be known.
std::optional<bool> is_other_tracing(const std::set<CUpti_ActivityKind>& own);

// Nsight's tools put themselves into a process through a variable, and use CUPTI unseen.
bool is_tool_injected();

}  // namespace strobe::cuda

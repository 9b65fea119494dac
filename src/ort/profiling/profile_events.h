#pragma once

#include "ort/profiling/capture.h"
#include "strobe/kit/events.hpp"

namespace strobe::ort {

// Whether the event is that of a node which another provider ran.
bool is_foreign_node(const kit::Parent& event);

// Turns a stopped capture into events of ORT's profile. `observes` adds one for each foreign node.
void add_events(const Capture& capture, bool observes, kit::Output& output);

}  // namespace strobe::ort

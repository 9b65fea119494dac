#pragma once

#include "plan/plan.h"

namespace strobe::plan {

// Gives each temporary its offset in one arena. Temporaries that are never alive together share a
// slot; a slot's size and offset are sizes on the tape, so the layout holds for every shape.
void plan_memory(Plan& plan);

}  // namespace strobe::plan

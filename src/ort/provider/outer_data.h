#pragma once

#include "ort/api.h"

namespace strobe::ort {

// ORT cannot give a body the external data of an initializer of the graph around it. This maps it
// from its file instead, or gives null if it has none.
Ort::Value map_external_data(Ort::ConstValueInfo initializer, Ort::ConstGraph graph);

}  // namespace strobe::ort

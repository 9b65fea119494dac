#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "onnx/graph/model.h"

// A partition as a manifest has it. Its weights are numbers, whose meaning is the caller's.
namespace strobe::artifact {

using Json = nlohmann::json;

Json to_json(const onnx::Model& model,
             const std::function<size_t(const ir::WeightPtr&)>& number_of);

// Throws unless it is a partition that Strobe would have claimed.
onnx::Model partition_from(const Json& json, const std::vector<ir::WeightPtr>& weights);

// Throws unless Strobe has the type of this ONNX code.
DType type_from(const Json& code);

// Throws unless there are few enough axes and elements.
int64_t checked_elements(const std::vector<int64_t>& dims);

}  // namespace strobe::artifact

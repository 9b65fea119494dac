#pragma once

#include <vector>

#include "ir/size_evaluator.h"
#include "onnx/graph/model.h"

namespace strobe::onnx {

// Sees each output while its elements can still be asked for.
using OutputVisitor = std::function<void(ir::Tensor, ir::SizeEvaluator&)>;

// The primitives of a model whose nodes are all claimed, for inputs of these shapes. An input
// that does not fit a node throws an Error that names the node. The keys of the nodes that
// draw random numbers are one more input, a vector of u64.
ir::Graph lower(const Model& model, const std::vector<ir::Shape>& input_shapes,
                const ir::FactSource& facts, const OutputVisitor& visit = {});

}  // namespace strobe::onnx

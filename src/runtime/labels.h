#pragma once

#include "onnx/graph/model.h"
#include "plan/plan.h"
#include "trace/label.h"

// What the profiler is told of a plan.
namespace strobe::runtime {

// What a plan was lowered from.
struct Source {
  const onnx::Model& model;
  std::span<const ir::Shape> input_shapes;
};

// Only its name, operators and nodes.
trace::StepLabel name_step(const plan::Step& step, const plan::Plan& plan);

// Fills in the steps, tensors and nodes. With `has_tf32`, tensor cores may round float operands.
std::shared_ptr<const trace::PlanLabel> label_plan(trace::PlanLabel label, const plan::Plan& plan,
                                                   const Source& source, bool has_tf32);

}  // namespace strobe::runtime

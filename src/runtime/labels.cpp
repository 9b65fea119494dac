#include "runtime/labels.h"

#include <algorithm>
#include <set>

#include "base/overloaded.h"
#include "base/text.h"
#include "base/transformed.h"
#include "onnx/graph/fate.h"

namespace strobe::runtime {
namespace {

template <typename Work>
ir::Shape extents_of(const Work& work) {
  if constexpr (requires { work.extents; }) {
    return work.extents;
  } else if constexpr (requires { work.output_shape; }) {
    return work.output_shape;
  } else if constexpr (requires { work.keys; }) {
    ir::Shape extents = work.batch;
    extents.insert(extents.end(), {work.rows, work.keys, work.depth});
    return extents;
  } else if constexpr (requires { work.batch.begin() + 0, work.depth; }) {
    ir::Shape extents = work.batch;
    extents.insert(extents.end(), {work.rows, work.columns, work.depth});
    return extents;
  } else if constexpr (requires { work.result; }) {
    return work.result.shape;
  } else {
    if (work.in_strips) return extents_of(std::get<plan::ConvCall>(work.body.back().work));
    if (!work.has_tail) return {work.trips};
    return std::visit([](const auto& lead) { return extents_of(lead); }, work.body[0].work);
  }
}

trace::Number number_of(ir::Size size) { return {size.sample(), size.slot()}; }

std::vector<trace::Number> numbers_of(const ir::Shape& shape) {
  return transformed(shape, number_of);
}

std::string_view type_of(const plan::Step& step, const plan::Plan& plan, bool has_tf32) {
  const auto contraction = [&](const plan::Access& operand, bool is_exact) {
    const DType type = plan.buffers[operand.buffer].type;
    return type == DType::F32 && has_tf32 && !is_exact ? "tf32" : format_as(type);
  };
  return std::visit(
      Overloaded{
          [&](const plan::MatMulCall& call) {
            if (call.quantized[1] && call.quantized[1]->allows_bytes) return format_as(DType::I8);
            return contraction(call.a.start, call.quantized[1].has_value());
          },
          [&](const plan::ConvCall& call) { return contraction(call.input, call.exact); },
          [&](const plan::AttentionCall& call) { return contraction(call.q.start, false); },
          [&](const plan::LoopCall& call) {
            const auto flops = [](const plan::Step& inner) { return inner.flops.sample(); };
            const auto heaviest = std::ranges::max_element(call.body, {}, flops);
            return heaviest != call.body.end() ? type_of(*heaviest, plan, has_tf32) : "";
          },
          [&](const auto&) {
            const std::vector<int> results = results_of(step);
            return results.empty() ? "" : format_as(arithmetic_type(plan.buffers[results[0]].type));
          },
      },
      step.work);
}

// Gives the tensor of each buffer, or kAbsent.
std::vector<int> label_tensors(const plan::Plan& plan, const Source& source,
                               std::vector<trace::TensorLabel>& tensors) {
  const auto add = [&](std::string_view kind, std::string name, DType type,
                       const ir::Shape& shape) {
    tensors.push_back({kind, std::move(name), format_as(type), byte_size(type), numbers_of(shape)});
    return static_cast<int>(tensors.size()) - 1;
  };
  const onnx::Model& model = source.model;
  for (size_t input = 0; input < source.input_shapes.size(); ++input) {
    const onnx::Value& value = model.values[model.inputs[input]];
    add("input", value.name, value.type.value_or(DType::I64), source.input_shapes[input]);
  }
  const auto tensor_of = [&](const plan::Buffer& buffer) {
    using Kind = plan::Buffer::Kind;
    switch (buffer.kind) {
      case Kind::Input:
        if (buffer.index < std::ssize(source.input_shapes)) return buffer.index;
        return add("input", "random keys", buffer.type, buffer.shape);
      case Kind::Output: {
        const bool is_named = buffer.index < std::ssize(model.outputs);
        return add("output", is_named ? model.values[model.outputs[buffer.index]].name : "",
                   buffer.type, buffer.shape);
      }
      case Kind::Weight: return add("weight", buffer.weight->name(), buffer.type, buffer.shape);
      case Kind::Temporary: return add("temporary", "", buffer.type, buffer.shape);
      case Kind::Cursor: break;
    }
    return ir::kAbsent;
  };
  return transformed(plan.buffers, tensor_of);
}

trace::StepLabel label_step(const plan::Step& step, const plan::Plan& plan,
                            const std::vector<int>& tensors, bool has_tf32) {
  trace::StepLabel label = name_step(step, plan);
  label.type = type_of(step, plan, has_tf32);
  label.flops = number_of(step.flops);
  label.bytes = number_of(step.bytes);
  label.extents = numbers_of(std::visit([](auto& work) { return extents_of(work); }, step.work));
  std::set<int> listed{ir::kAbsent};
  for (const int buffer : results_of(step)) {
    if (listed.insert(tensors[buffer]).second) label.writes.push_back(tensors[buffer]);
  }
  for (const int buffer : buffers_of(step)) {
    if (listed.insert(tensors[buffer]).second) label.reads.push_back(tensors[buffer]);
  }
  return label;
}

std::vector<trace::NodeFate> label_nodes(const onnx::Model& model, const plan::Plan& plan) {
  std::vector<trace::NodeFate> nodes(model.nodes.size());
  ir::Origins in_steps;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const int origin : plan.steps[step].origins) {
      in_steps.push_back(origin);
      nodes[origin].steps.push_back(step);
    }
  }
  const std::vector<onnx::Fate> all = fates(model, in_steps);
  for (size_t index = 0; index < nodes.size(); ++index) {
    nodes[index].name = model.nodes[index].name;
    nodes[index].op = model.nodes[index].op;
    nodes[index].fate = format_as((*plan.nodes)[index].is_skipped ? onnx::Fate::Dead : all[index]);
  }
  return nodes;
}

}  // namespace

trace::StepLabel name_step(const plan::Step& step, const plan::Plan& plan) {
  trace::StepLabel label{.name = step.name};
  std::vector<std::string_view> ops;
  for (const int origin : step.origins) {
    const ir::NodeLabel& node = (*plan.nodes)[origin];
    label.nodes.push_back(node.name);
    if (std::ranges::count(ops, node.op) == 0) ops.push_back(node.op);
  }
  label.op_name = join(ops, "+");
  return label;
}

std::shared_ptr<const trace::PlanLabel> label_plan(trace::PlanLabel label, const plan::Plan& plan,
                                                   const Source& source, bool has_tf32) {
  const std::vector<int> tensors = label_tensors(plan, source, label.tensors);
  for (const plan::Step& step : plan.steps) {
    label.steps.push_back(label_step(step, plan, tensors, has_tf32));
  }
  if (!label.is_folding) label.nodes = label_nodes(source.model, plan);
  label.footprint = footprint(label);
  return std::make_shared<const trace::PlanLabel>(std::move(label));
}

}  // namespace strobe::runtime

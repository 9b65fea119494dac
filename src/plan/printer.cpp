#include "plan/printer.h"

#include "base/text.h"
#include "ir/printer.h"

namespace strobe::plan {
namespace {

std::string show(const Access& access) {
  return fmt::format("b{}[{}]", access.buffer, access.address);
}

std::string show(const Buffer& buffer) {
  switch (buffer.kind) {
    case Buffer::Kind::Input: return fmt::format("input {}", buffer.index);
    case Buffer::Kind::Output: return fmt::format("output {}", buffer.index);
    case Buffer::Kind::Weight: return fmt::format("weight {:?}", buffer.weight->name());
    case Buffer::Kind::Cursor: return "cursor";
    case Buffer::Kind::Temporary: break;
  }
  return fmt::format("arena + {}", buffer.arena_offset);
}

std::string show_parts(const Contraction& call) {
  std::string text;
  for (const std::optional<Quantization>& each : call.quantized) {
    if (!each) continue;
    text += fmt::format(" ({} - {})", each->codes,
                        each->zero ? show(*each->zero) : std::to_string(each->zero_code));
    if (each->scale) text += " * " + show(*each->scale);
  }
  return text + ir::print_epilogue(call.epilogue, "b");
}

std::string show(const Kernel& kernel) {
  const auto split = kernel.extents.begin() + kernel.parallel_rank;
  std::string text =
      fmt::format("  parallel [{}] reduced [{}]\n", join(Shape(kernel.extents.begin(), split)),
                  join(Shape(split, kernel.extents.end())));
  for (size_t i = 0; i < kernel.body.size(); ++i) {
    text += fmt::format("  v{}: {} = {}\n", i, kernel.body[i].type, ir::print(kernel.body[i], "b"));
  }
  for (const Store& store : kernel.stores) {
    text += fmt::format("  {} = v{}\n", show(store.access), store.instruction);
  }
  return text;
}

std::string show(const Matrix& matrix) {
  return fmt::format("{} by ({}, {})", show(matrix.start), matrix.row_stride, matrix.column_stride);
}

std::string show(const MatMulCall& call) {
  return fmt::format("  batch [{}] rows {} columns {} depth {}\n  {} = {} x {}{}\n",
                     join(call.batch), call.rows, call.columns, call.depth, show(call.out),
                     show(call.a), show(call.b), show_parts(call));
}

std::string show(const ConvCall& call) {
  return fmt::format("  [{}] = [{}] * [{}] groups {} [{}]\n  {} = {} * {}{}\n",
                     join(call.output_shape), join(call.input_shape), join(call.filter_shape),
                     call.groups, join(call.windows), show(call.out), show(call.input),
                     show(call.filters), show_parts(call));
}

std::string show(const RoutineCall& call) {
  const auto describe = [](const Operand& operand) {
    if (operand.buffer == kAbsent) return std::string("none");
    return fmt::format("b{}[{}] as [{}]", operand.buffer, operand.offset, join(operand.shape));
  };
  return fmt::format("  {}{} = {} ({})\n", describe(call.result),
                     call.part.buffer != kAbsent ? ", " + describe(call.part) : "",
                     ir::print(call.routine), join(call.operands, ", ", describe));
}

std::string show(const AttentionCall& call) {
  return join(call.appends, "", [](const RoutineCall& append) { return show(append); }) +
         fmt::format(
             "  batch [{}] rows {} keys {} depth {} value depth {} {}{}\n  {} = softmax({} x {}{}) "
             "x {}\n",
             join(call.batch), call.rows, call.keys, call.depth, call.value_depth, ir::print(call),
             call.starts ? " starting at " + show(call.starts->start) : "", show(call.out),
             show(call.q), show(call.k), call.bias ? " + " + show(*call.bias) : "", show(call.v));
}

std::string show(const Step& step);

std::string show(const LoopCall& call) {
  std::string text =
      call.in_strips ? "  in strips\n"
                     : fmt::format("  {} trips{}\n", call.trips, call.reverse ? " reversed" : "");
  for (const Cursor& cursor : call.cursors) {
    text += fmt::format("  b{} along {}{}\n", cursor.buffer, show(cursor.along),
                        cursor.start == kAbsent ? "" : fmt::format(" after b{}", cursor.start));
  }
  for (const Step& step : call.body)
    text += fmt::format("  in each, {}:\n{}", step.name, show(step));
  return text;
}

std::string show(const Step& step) {
  return std::visit([](const auto& work) { return show(work); }, step.work);
}

}  // namespace

std::string print(const Plan& plan) {
  std::string text = fmt::format("arena {} bytes\n", plan.arena_bytes);
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    text += fmt::format("b{}: {}[{}] = {}\n", id, buffer.type, buffer.elements, show(buffer));
  }
  for (const Step& step : plan.steps) {
    text += fmt::format("{}: {} flops, {} bytes{}\n", step.name, step.flops, step.bytes,
                        ir::print(step.origins, plan.nodes));
    text += show(step);
  }
  return text;
}

}  // namespace strobe::plan

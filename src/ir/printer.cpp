#include "ir/printer.h"

#include "base/overloaded.h"
#include "base/text.h"

namespace strobe::ir {
namespace {

std::string print_epilogue(const Epilogue& epilogue) {
  return fmt::format("{}{}{}{}", epilogue.scale != kAbsent ? " scale" : "",
                     epilogue.bias != kAbsent ? " bias" : "",
                     epilogue.addend != kAbsent ? " addend" : "",
                     print_clamp(epilogue.low, epilogue.high));
}

std::string print_primitive(const Value& value) {
  return std::visit(
      Overloaded{
          [](const Input& input) { return fmt::format("input {}", input.index); },
          [](const Constant& constant) {
            return fmt::format("weight {:?}", constant.weight->name());
          },
          [&](const Literal& literal) { return "literal " + print(literal, value.type); },
          [](const Iota& iota) { return fmt::format("iota {}", iota.index); },
          [](const View& view) {
            return fmt::format("view [{}]", join(view.map)) +
                   (view.checked.empty() ? "" : fmt::format(" checked [{}]", join(view.checked)));
          },
          [](const Merge& merge) { return fmt::format("merge [{}]", join(merge.counts)); },
          [](const Map& map) {
            return fmt::format("{}{}{}", map.op, map.rounds ? "" : " if stored",
                               map.folds ? "" : " in each run");
          },
          [](const Reduce& reduce) {
            return fmt::format("reduce {} [{}]", reduce.op, join(reduce.axes));
          },
          [](const Gather& gather) {
            return fmt::format("gather [{}] on [{}]", join(gather.map), join(gather.axes));
          },
          [](const Check& check) { return print(check); },
          [](const Routine& routine) { return print(routine); },
          [](const Recurrent& recurrent) {
            return fmt::format("recur over {}{} {{\n{}}}", recurrent.sequences,
                               recurrent.reverse ? " reversed" : "", print(*recurrent.body));
          },
          [](const Part& part) { return fmt::format("part {}", part.index); },
          [](const MatMul& matmul) { return "matmul" + print_epilogue(matmul.epilogue); },
          [](const Attention& attention) { return "attention " + print(attention); },
          [](const Conv& conv) {
            return fmt::format("conv [{}] groups {}{}{}", join(conv.windows), conv.groups,
                               conv.exact ? " exact" : "", print_epilogue(conv.epilogue));
          },
      },
      value.primitive);
}

}  // namespace

std::string print(const Graph& graph) {
  std::string text;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    text +=
        fmt::format("%{}: {}[{}] = {}", id, value.type, join(value.shape), print_primitive(value));
    if (!value.operands.empty()) text += fmt::format(" (%{})", join(value.operands, ", %"));
    text += print(value.origins, graph.nodes) + "\n";
  }
  return text + fmt::format("return %{}\n", join(graph.outputs, ", %", &Output::value));
}

std::string print(const Literal& literal, DType type) {
  if (!is_float(type)) return fmt::format("{}", literal.value.integer);
  if (type == DType::F64) return fmt::format("{}", literal.value.real);
  return fmt::format("{}", static_cast<float>(literal.value.real));
}

std::string print(const Check& check) {
  return fmt::format("check [{}, {}]", check.low, check.high);
}

std::string print(const Attention& attention) {
  return fmt::format("scale {}", attention.scale) +
         (attention.hidden ? fmt::format(" hidden {}", *attention.hidden) : "") +
         (attention.zeroes_empty_rows ? " zeroing empty rows" : "");
}

std::string print(const Routine& routine) {
  const Overloaded details{
      [](const Scan& scan) {
        return fmt::format(" {} [{}]{}", scan.op, scan.axis, scan.exclusive ? " exclusive" : "");
      },
      [](const Sort& sort) { return std::string(sort.descending ? " descending" : ""); },
      [](const Scatter& scatter) {
        return fmt::format(" {}{}", scatter.op ? format_as(*scatter.op) : "Replace",
                           scatter.distinct ? " distinct" : "");
      },
      [](const DecodeAttention& attention) {
        return fmt::format(" capacity {} scale {} softcap {} window {}", attention.capacity,
                           attention.scale, attention.softcap, attention.window);
      },
      [](const QuantizedMatMul& matmul) {
        return fmt::format(" {} bits in blocks of {}", matmul.bits, matmul.block);
      },
      [](const auto&) { return std::string(); },
  };
  return std::string(name_of(routine)) + std::visit(details, routine);
}

std::string print_clamp(float low, float high) {
  return Epilogue{.low = low, .high = high}.clamps() ? fmt::format(" clamp [{}, {}]", low, high)
                                                     : "";
}

std::string print(const Origins& origins, const NodeLabels& nodes) {
  if (origins.empty() || !nodes) return "";
  return "  # " + join(origins, ", ", [&](int node) { return (*nodes)[node].name; });
}

std::string format_as(const Window& window) {
  return fmt::format("stride {} dilation {} pad {}", window.stride, window.dilation,
                     window.pad_before);
}

}  // namespace strobe::ir

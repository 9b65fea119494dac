#include "ir/printer.h"

#include "base/overloaded.h"
#include "base/text.h"

namespace strobe::ir {
namespace {

std::string print(const Contraction& contraction) {
  std::string text = fmt::format(" in {}", contraction.accumulator);
  for (const int position : {0, 1}) {
    const std::optional<Quantization>& quantized = contraction.quantized[position];
    if (!quantized) continue;
    text += fmt::format(" (#{} - {}{})", position, quantized->zero == kAbsent ? "" : "#",
                        quantized->zero == kAbsent ? quantized->zero_code : quantized->zero);
    if (quantized->scale != kAbsent) text += fmt::format(" * #{}", quantized->scale);
    if (quantized->block > 0) text += fmt::format(" in blocks of {}", quantized->block);
  }
  return text + print_epilogue(contraction.epilogue, "#");
}

std::string print(const std::vector<Bound>& bounds) {
  if (bounds.empty()) return "";
  return " if " + join(bounds, " and ", [](const Bound& bound) {
           return fmt::format("0 <= {} < {}", bound.index, bound.extent);
         });
}

std::string print(const Literal& literal, DType type) {
  if (!is_float(type)) return fmt::format("{}", literal.value.integer);
  if (type == DType::F64) return fmt::format("{}", literal.value.real);
  return fmt::format("{}", static_cast<float>(literal.value.real));
}

std::string print(const Check& check) {
  return fmt::format("check [{}, {}]", check.low, check.high);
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
            return fmt::format("{}{}", map.op, map.rounds ? "" : " if stored");
          },
          [](const Reduce& reduce) {
            return fmt::format("reduce {} [{}]", reduce.op, join(reduce.axes));
          },
          [](const Gather& gather) {
            return fmt::format("gather [{}] on [{}]", join(gather.map), join(gather.axes));
          },
          [](const Check& check) { return print(check); },
          [](const Unpack&) { return std::string("unpack"); },
          [](const Dequantize& blocks) {
            return blocks.block == 0
                       ? "dequantize"
                       : fmt::format("dequantize in blocks of {} on {}", blocks.block, blocks.axis);
          },
          [](const Routine& routine) { return print(routine); },
          [](const Recurrent& recurrent) {
            return fmt::format("recur over {}{} {{\n{}}}", recurrent.sequences,
                               recurrent.reverse ? " reversed" : "", print(*recurrent.body));
          },
          [](const Part& part) { return fmt::format("part {}", part.index); },
          [](const MatMul& matmul) { return "matmul" + print(matmul); },
          [](const Attention& attention) { return "attention " + print(attention); },
          [](const Conv& conv) {
            return fmt::format("conv [{}] groups {}{}{}", join(conv.windows), conv.groups,
                               conv.exact ? " exact" : "", print(conv));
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

std::string print(const Instruction& instruction, std::string_view buffers) {
  std::string text = std::visit(
      Overloaded{
          [&](const Load& load) {
            return fmt::format("{}{}[{}]", buffers, load.access.buffer, load.access.address) +
                   print(load.bounds) + join(load.lookups, "", [](const Lookup& lookup) {
                     return fmt::format(" lookup {} by {}", lookup.extent, lookup.stride);
                   });
          },
          [&](const Literal& literal) { return print(literal, instruction.type); },
          [](const Iota& iota) { return format_as(iota.index); },
          [](const Choose& choose) { return "choose" + print(choose.bounds); },
          [](const Map& map) { return fmt::format("{}", map.op); },
          [](const Check& check) { return print(check); },
          [](const Reduction& reduction) { return fmt::format("reduce {}", reduction.op); },
      },
      instruction.action);
  if (!instruction.operands.empty())
    text += fmt::format(" (v{})", join(instruction.operands, ", v"));
  return text;
}

std::string print_epilogue(const Epilogue& epilogue, std::string_view buffers) {
  std::string text;
  for (size_t i = 1; i < epilogue.size(); ++i)
    text += fmt::format("{} v{} = {}", i == 1 ? " then {" : ";", i, print(epilogue[i], buffers));
  return text.empty() ? text : text + " }";
}

std::string print(const Attention& attention) {
  std::string text = fmt::format("scale {}", static_cast<float>(attention.scale));
  if (attention.softcap > 0) text += fmt::format(" softcap {}", attention.softcap);
  if (attention.lowest) text += fmt::format(" from diagonal {}", *attention.lowest);
  if (attention.highest) text += fmt::format(" to diagonal {}", *attention.highest);
  if (attention.counts_beyond) text += " and beyond";
  if (attention.hidden) text += fmt::format(" hidden {}", *attention.hidden);
  if (attention.has_cache) text += " cached";
  constexpr std::array kNanRows{"", " zeroing empty rows", " zeroing NaN rows"};
  return text + kNanRows[static_cast<size_t>(attention.nan_rows)];
}

std::string print(const Routine& routine) {
  const Overloaded details{
      [](const Scan& scan) {
        return fmt::format(" {} [{}]{}{}", scan.op, scan.axis, scan.exclusive ? " exclusive" : "",
                           scan.reverse ? " reversed" : "");
      },
      [](const Sort& sort) { return std::string(sort.descending ? " descending" : ""); },
      [](const Scatter& scatter) {
        return fmt::format(" {}{}", scatter.op ? format_as(*scatter.op) : "Replace",
                           scatter.distinct ? " distinct" : "");
      },
      [](const Append& append) {
        return append.window > 0 ? fmt::format(" sliding by {}", append.window) : "";
      },
      [](const Experts& experts) {
        return experts.bits > 0
                   ? fmt::format(" of {} bits in blocks of {}", experts.bits, experts.block)
                   : "";
      },
      [](const auto&) { return std::string(); },
  };
  return std::string(name_of(routine)) + std::visit(details, routine);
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

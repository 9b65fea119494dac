#include "onnx/operator.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/limits.h"
#include "onnx/families.h"

namespace strobe::onnx {
namespace {

// Why an operator is left out, if its whole kind is, and what the user can do.
std::string_view advice_on_missing(const Node& node) {
  const std::string_view op = node.op;
  const auto has = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  if (node.domain == "ai.onnx.ml") return "; leave classical models to ORT's CPU provider";
  if (node.domain == "com.microsoft.nchwc" || node.domain == "com.ms.internal.nhwc") {
    return ": ORT saved it for one processor; use the original, or save at ORT_ENABLE_EXTENDED";
  }
  if (node.domain.ends_with(".training")) return "; export the model for inference";
  if (!node.domain.empty() && node.domain != "com.microsoft") {
    return "; define it in the model as a function of standard operators";
  }
  if (has("BeamSearch") || op == "GreedySearch" || op == "Sampling") {
    return ": it is a whole generation loop; export the decoder alone and call it in your own loop";
  }
  if (has("Sequence") || has("Optional")) {
    return ": sequences and optionals are not tensors; pass each tensor by itself";
  }
  if (has("String") || has("Regex") || has("TfIdf") || op == "Tokenizer") {
    return ": it is for text; tokenise before the model and feed integers";
  }
  if (op == "ImageDecoder") return "; decode before the model and feed pixels";
  return node.domain.empty() ? "; spell it out with other operators"
                             : "; export the model without the fusion or option that makes it";
}

std::string refuse_values(const Model& model, const Node& node, const Operator& entry) {
  for (const bool is_input : {true, false}) {
    const std::vector<int>& ids = is_input ? node.inputs : node.outputs;
    for (int position = 0; position < std::ssize(ids); ++position) {
      if (ids[position] == kAbsent) continue;
      const Value& value = model.values[ids[position]];
      if (position >= (is_input ? entry.inputs : entry.outputs)) {
        return fmt::format("{} {} ('{}') is not supported; export the model without it",
                           is_input ? "input" : "output", position, value.name);
      }
      const bool is_typed = value.type || (value.inner_type && entry.has_inner_values);
      if (!is_typed || (value.is_packed() && std::ranges::count(entry.packed, position) == 0)) {
        return fmt::format(
            "'{}' is not a tensor of bool, 8- to 64-bit integers, 16- to 64-bit floats, "
            "float8e4m3fn or float8e5m2; export it as one of those",
            value.name);
      }
      if (value.dims && std::ssize(*value.dims) > ir::kMaxAxes) {
        return fmt::format("'{}' has {} axes, and the limit is {}; merge some", value.name,
                           value.dims->size(), ir::kMaxAxes);
      }
    }
  }
  return "";
}

}  // namespace

const std::map<std::string_view, Operator>& all_operators() {
  // Never destroyed: another thread may still be planning while the process exits.
  static const auto& table = *[] {
    auto* all = new std::map<std::string_view, Operator>;
    for (const auto family : kFamilies) {
      for (const Operator& entry : family()) all->emplace(entry.name, entry);
    }
    return all;
  }();
  return table;
}

const Operator* find_operator(const Node& node) {
  if (node.chooses) return &choice_operator();
  const auto& table = all_operators();
  const auto found = table.find(node.domain.empty() ? node.op : node.domain + "." + node.op);
  return found != table.end() ? &found->second : nullptr;
}

std::string unless_one_of(const Node& node, std::string_view attribute,
                          const std::vector<std::string_view>& known) {
  const std::string value = node.text(attribute, std::string(known.at(0)));
  if (std::ranges::count(known, value) != 0) return "";
  return fmt::format("the {} '{}' is not supported; use one of {}", attribute, value, join(known));
}

std::string refusal(const Model& model, const Node& node) {
  const Operator* entry = find_operator(node);
  if (entry == nullptr) {
    return fmt::format("the operator {}{}{} is not supported{}", node.domain,
                       node.domain.empty() ? "" : ".", node.op, advice_on_missing(node));
  }
  // ORT's own domains have only ever had version 1.
  if (const int newest = node.domain.empty() ? kNewestOpset : 1; node.version > newest) {
    return fmt::format("{} changed in opset {}; export the model with opset {} or older", node.op,
                       node.version, newest);
  }
  if (std::string reason = refuse_values(model, node, *entry); !reason.empty()) return reason;
  for (const auto& [key, value] : node.attributes) {
    if (std::ranges::count(entry->attributes, key) == 0) {
      return fmt::format("the attribute '{}' is not supported; export the model without it", key);
    }
  }
  return entry->refuse != nullptr ? entry->refuse(model, node) : "";
}

}  // namespace strobe::onnx

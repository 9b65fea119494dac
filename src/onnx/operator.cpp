#include "onnx/operator.h"

#include <algorithm>

#include "base/error.h"
#include "ir/limits.h"
#include "onnx/families.h"

namespace strobe::onnx {
namespace {

// Why a whole kind of operator is left out, or "".
std::string_view kind_left_out(std::string_view op) {
  const auto has = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  if (has("Sequence") || has("Optional")) return ": sequences and optionals are not tensors";
  if (has("String") || has("Regex") || has("TfIdf")) return ": it is for text";
  return "";
}

std::string refuse_values(const Model& model, const Node& node, const Operator& entry) {
  for (const bool is_input : {true, false}) {
    const std::vector<int>& ids = is_input ? node.inputs : node.outputs;
    for (int position = 0; position < std::ssize(ids); ++position) {
      if (ids[position] == kAbsent) continue;
      const Value& value = model.values[ids[position]];
      if (position >= (is_input ? entry.inputs : entry.outputs)) {
        return fmt::format("{} {} ('{}') is not supported", is_input ? "input" : "output", position,
                           value.name);
      }
      const bool is_typed = value.type || (value.inner_type && entry.has_inner_values);
      if (!is_typed || (value.is_packed() && std::ranges::count(entry.packed, position) == 0)) {
        return fmt::format(
            "'{}' is not a tensor of bool, 8- to 64-bit integers, 16- to 64-bit floats, "
            "float8e4m3fn or float8e5m2",
            value.name);
      }
      if (value.dims && std::ssize(*value.dims) > ir::kMaxAxes) {
        return fmt::format("'{}' has {} axes, and the limit is {}", value.name, value.dims->size(),
                           ir::kMaxAxes);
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
  return fmt::format("the {} '{}' is not supported", attribute, value);
}

std::string refusal(const Model& model, const Node& node) {
  const Operator* entry = find_operator(node);
  if (entry == nullptr) {
    return fmt::format("the operator {}{}{} is not supported{}", node.domain,
                       node.domain.empty() ? "" : ".", node.op, kind_left_out(node.op));
  }
  // ORT's own domains have only ever had version 1.
  if (const int newest = node.domain.empty() ? kNewestOpset : 1; node.version > newest) {
    return fmt::format("{} changed in opset {}; export the model with opset {} or older", node.op,
                       node.version, newest);
  }
  if (std::string reason = refuse_values(model, node, *entry); !reason.empty()) return reason;
  for (const auto& [key, value] : node.attributes) {
    if (std::ranges::count(entry->attributes, key) == 0) {
      return fmt::format("the attribute '{}' is not supported", key);
    }
  }
  return entry->refuse != nullptr ? entry->refuse(model, node) : "";
}

}  // namespace strobe::onnx

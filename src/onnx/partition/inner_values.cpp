#include "onnx/partition/inner_values.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace strobe::onnx {
namespace {

struct InnerValue {
  int maker = kAbsent;
  std::vector<int> readers;
};

std::string leaving_reason(const Value& value) {
  return fmt::format(
      "the {} '{}' would have to leave its partition, as an input or output, or for a body, a "
      "declined node or a shape that depends on data; {}",
      value.is_sequence ? "sequence" : "4-bit tensor", value.name,
      value.is_sequence ? "pass its tensors, or stack them into one"
                        : "dequantise it first, or give it 8 bits");
}

}  // namespace

bool touches_inner_value(const Model& model, const Node& node) {
  const auto is_inner = [&](int id) { return id != kAbsent && model.values[id].inner_type; };
  return std::ranges::any_of(node.inputs, is_inner) || std::ranges::any_of(node.outputs, is_inner);
}

bool confine_inner_values(const Model& model, std::vector<int>& group_of,
                          std::vector<std::string>& reasons) {
  std::map<int, InnerValue> inner;
  for (auto index = static_cast<int>(model.nodes.size()); index-- > 0;) {
    const Node& node = model.nodes[index];
    for (const int id : node.operands()) {
      if (model.values[id].inner_type) inner[id].readers.push_back(index);
    }
    for (const int id : node.results()) {
      if (!model.values[id].inner_type) continue;
      InnerValue& value = inner[id];
      value.maker = index;
      if (group_of[index] == kAbsent || value.readers.empty()) continue;
      const int first = std::ranges::min(value.readers, {}, [&](int at) { return group_of[at]; });
      group_of[index] = std::max(group_of[index], group_of[first]);
    }
  }

  bool are_confined = true;
  for (const auto& [id, value] : inner) {
    const auto is_with_maker = [&](int reader) {
      return group_of[reader] == group_of[value.maker];
    };
    if (value.maker != kAbsent && std::ranges::count(model.outputs, id) == 0 &&
        std::ranges::all_of(value.readers, is_with_maker)) {
      continue;
    }
    for (std::vector pending{id}; !pending.empty();) {
      const InnerValue& next = inner.at(pending.back());
      pending.pop_back();
      std::vector<int> nodes = next.readers;
      if (next.maker != kAbsent) nodes.push_back(next.maker);
      for (const int index : nodes) {
        if (group_of[index] == kAbsent || !reasons[index].empty()) continue;
        reasons[index] = leaving_reason(model.values[id]);
        are_confined = false;
        for (const auto* ids : {&model.nodes[index].inputs, &model.nodes[index].outputs})
          std::ranges::copy_if(*ids, std::back_inserter(pending),
                               [&](int at) { return inner.contains(at); });
      }
    }
  }
  return are_confined;
}

}  // namespace strobe::onnx

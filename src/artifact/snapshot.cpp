#include "artifact/snapshot.h"

#include <bit>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/transformed.h"
#include "ir/limits.h"
#include "onnx/operator.h"

namespace strobe::artifact {
namespace {

using NumberOf = std::function<size_t(const ir::WeightPtr&)>;

// Floats are stored by their bits, since JSON has no infinity.
uint32_t bits_of(float number) { return std::bit_cast<uint32_t>(number); }
float float_of(const Json& bits) { return std::bit_cast<float>(bits.get<uint32_t>()); }

Json attribute_json(const onnx::Attribute& attribute, const NumberOf& number_of) {
  const auto tagged = [](const char* kind, Json value) {
    return Json::array({kind, std::move(value)});
  };
  return std::visit(
      Overloaded{
          [&](std::monostate) { return tagged("other", nullptr); },
          [&](int64_t value) { return tagged("int", value); },
          [&](float value) { return tagged("float", bits_of(value)); },
          [&](const std::string& value) { return tagged("string", value); },
          [&](const std::vector<int64_t>& all) { return tagged("ints", all); },
          [&](const std::vector<float>& all) {
            return tagged("floats", transformed(all, bits_of));
          },
          [&](const std::vector<std::string>& all) { return tagged("strings", all); },
          [&](const ir::WeightPtr& weight) { return tagged("tensor", number_of(weight)); },
      },
      attribute);
}

onnx::Attribute attribute_from(const Json& json, const std::vector<ir::WeightPtr>& weights) {
  const std::string kind = json.at(0);
  const Json& value = json.at(1);
  if (kind == "int") return value.get<int64_t>();
  if (kind == "float") return float_of(value);
  if (kind == "string") return value.get<std::string>();
  if (kind == "ints") return value.get<std::vector<int64_t>>();
  if (kind == "floats") return transformed(value, float_of);
  if (kind == "strings") return value.get<std::vector<std::string>>();
  if (kind == "tensor") return weights.at(value);
  require(kind == "other", "an attribute is of the kind '{}'", kind);
  return {};
}

Json value_json(const onnx::Value& value, const NumberOf& number_of) {
  Json json{{"name", value.name}};
  if (value.type) json["type"] = onnx_code(*value.type);
  if (value.inner_type) json["inner_type"] = onnx_code(*value.inner_type);
  if (value.is_sequence) json["is_sequence"] = true;
  if (value.dims) json["dims"] = *value.dims;
  if (!value.axis_names.empty()) json["axis_names"] = value.axis_names;
  if (value.weight) json["weight"] = number_of(value.weight);
  return json;
}

onnx::Value value_from(const Json& json, const std::vector<ir::WeightPtr>& weights) {
  onnx::Value value{.name = json.at("name"), .is_constant = json.contains("weight")};
  if (json.contains("type")) value.type = type_from(json["type"]);
  if (!value.type && json.contains("inner_type")) value.inner_type = type_from(json["inner_type"]);
  value.is_sequence = json.value("is_sequence", false);
  if (json.contains("dims")) value.dims = json["dims"].get<std::vector<int64_t>>();
  if (json.contains("axis_names")) json["axis_names"].get_to(value.axis_names);
  const ir::WeightPtr weight = value.is_constant ? weights.at(json["weight"]) : nullptr;
  const auto is_extent = [](int64_t extent) { return extent >= -1; };
  bool fits = !value.dims || std::ranges::all_of(*value.dims, is_extent);
  if (weight && value.dims && value.is_packed()) {
    fits = weight->type() == DType::U8 &&
           weight->dims() == std::vector{(checked_elements(*value.dims) + 1) / 2};
  } else if (weight || value.is_packed()) {
    fits = weight && value.type == weight->type() && value.dims == weight->dims();
  }
  require(fits, "the type or shape of '{}' is wrong", value.name);
  value.weight = weight;
  return value;
}

// Each value is made once, before it is used.
void require_order(const onnx::Model& model) {
  std::vector<bool> is_made = transformed(model.values, &onnx::Value::is_constant);
  const auto mark = [&](const std::vector<int>& ids, bool makes) {
    for (const int id : ids) {
      const onnx::Value& value = model.values.at(id);
      const bool is_boundary = &ids == &model.inputs || &ids == &model.outputs;
      require(is_made[id] != makes && (value.type || (value.inner_type && !is_boundary)),
              "'{}' is out of place", value.name);
      is_made[id] = true;
    }
  };
  require(!model.nodes.empty(), "a partition has no nodes");
  mark(model.inputs, true);
  for (const onnx::Node& node : model.nodes) {
    for (const auto& [id, wanted] : node.conditions) mark({id}, false);
    mark(node.operands(), false);
    mark(node.results(), true);
  }
  mark(model.outputs, false);
}

}  // namespace

Json to_json(const onnx::Model& model, const NumberOf& number_of) {
  const auto node_json = [&](const onnx::Node& node) {
    Json json{{"name", node.name},       {"domain", node.domain}, {"op", node.op},
              {"version", node.version}, {"inputs", node.inputs}, {"outputs", node.outputs}};
    if (node.chooses) json["chooses"] = true;
    if (!node.conditions.empty()) json["conditions"] = node.conditions;
    for (const auto& [key, attribute] : node.attributes)
      json["attributes"][key] = attribute_json(attribute, number_of);
    return json;
  };
  const auto value = [&](const onnx::Value& each) { return value_json(each, number_of); };
  return {{"values", transformed(model.values, value)},
          {"nodes", transformed(model.nodes, node_json)},
          {"inputs", model.inputs},
          {"outputs", model.outputs}};
}

onnx::Model partition_from(const Json& json, const std::vector<ir::WeightPtr>& weights) {
  const auto ids = [](const Json& list) { return list.get<std::vector<int>>(); };
  onnx::Model model{.inputs = ids(json.at("inputs")), .outputs = ids(json.at("outputs"))};
  for (const Json& value : json.at("values")) model.values.push_back(value_from(value, weights));
  for (const Json& each : json.at("nodes")) {
    onnx::Node& node = model.nodes.emplace_back(
        onnx::Node{each.at("name"), each.at("domain"), each.at("op"), each.at("version"),
                   ids(each.at("inputs")), ids(each.at("outputs"))});
    node.chooses = each.value("chooses", false);
    node.conditions = each.value("conditions", node.conditions);
    if (!each.contains("attributes")) continue;
    for (const auto& [key, attribute] : each["attributes"].items())
      node.attributes[key] = attribute_from(attribute, weights);
  }
  require_order(model);
  for (const onnx::Node& node : model.nodes) {
    const std::string reason = onnx::refusal(model, node);
    require(reason.empty() && onnx::find_operator(node)->lower != nullptr,
            "this Strobe cannot run node '{}' ({}), and a newer one may", node.name, reason);
  }
  return model;
}

DType type_from(const Json& code) {
  const std::optional<DType> type = code != 0 ? dtype_from_onnx(code) : std::nullopt;
  if (!type)
    fail("this Strobe lacks the element type {}, and a newer one may have it", code.get<int64_t>());
  return *type;
}

int64_t checked_elements(const std::vector<int64_t>& dims) {
  int64_t count = 1;
  for (const int64_t extent : dims) {
    require(extent >= 0 && !__builtin_mul_overflow(count, extent, &count) &&
                count <= ir::kMaxElements && std::ssize(dims) <= ir::kMaxAxes,
            "a weight's shape is out of range");
  }
  return count;
}

}  // namespace strobe::artifact

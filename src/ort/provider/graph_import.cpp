#include "ort/provider/graph_import.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/transformed.h"
#include "onnx/operator.h"
#include "ort/provider/outer_data.h"

namespace strobe::ort {
namespace {

using Dims = std::vector<int64_t>;
using KeepWeight = std::function<ir::WeightPtr(Ort::ConstValueInfo, Ort::ConstValue, DType)>;

// Shares ORT's memory, since a copy would double the peak while both are alive. The tensor itself
// dies with its graph, but a sequence made from it holds a counted reference to its contents.
Block hold_contents(Ort::ConstValue tensor) {
  const OrtValue* raw = tensor;
  OrtValue* sequence = nullptr;
  Ort::ThrowOnError(Ort::GetApi().CreateValue(&raw, 1, ONNX_TYPE_SEQUENCE, &sequence));
  const std::shared_ptr<OrtValue> owner(sequence, Ort::GetApi().ReleaseValue);
  static std::byte nothing{};  // An empty tensor may have no address.
  auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.GetTensorRawData()));
  return {owner, data != nullptr ? data : &nothing};
}

// The type and extents of the weight that holds a tensor.
std::pair<DType, Dims> stored_form(Ort::ConstValue tensor, DType type) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  if (bit_width(type) >= 8) return {type, info.GetShape()};
  return {DType::U8, {static_cast<int64_t>(info.GetElementCount() + 1) / 2}};
}

ir::WeightPtr hold_tensor(const std::string& name, Ort::ConstValue tensor, DType type) {
  const auto [stored, dims] = stored_form(tensor, type);
  return std::make_shared<ir::Weight>(name, stored, dims,
                                      ir::Weight::Contents{hold_contents(tensor)});
}

// ORT maps such data from its file.
bool is_external(Ort::ConstValueInfo initializer) {
  Ort::ExternalInitializerInfo external{nullptr};
  Ort::ThrowOnError(initializer.GetExternalInitializerInfo(external));
  return external != nullptr;
}

HeldWeight take_weight(Ort::ConstValueInfo info, Ort::ConstValue tensor, DType type,
                       runtime::Session& session) {
  const std::string name = info.GetName();
  const auto [stored, dims] = stored_form(tensor, type);
  if (!session.options().keep_initializers)
    return {session.add_weight(
        name, stored, dims,
        {.bytes = hold_contents(tensor), .is_mapped = is_external(info), .is_borrowed = true})};
  const Block bytes = allocate_host(static_cast<int64_t>(tensor.GetTensorSizeInBytes()));
  return {session.add_weight(name, stored, dims, {bytes}),
          std::make_shared<KeptInitializer>(name, tensor, bytes)};
}

// Empty unless the input has an initializer that can be told from a tensor that is fed. ORT gives a
// GPU a copy, and maps external data again for its Runs.
HeldWeight take_default(Ort::ConstValueInfo input, const onnx::Value& value,
                        runtime::Session& session) {
  if (!value.type || !session.backend().is_host() || session.options().plan_for_arch != 0)
    return {};
  Ort::ConstValue tensor;
  if (!input.GetInitializer(tensor).IsOK() || tensor == nullptr) return {};
  if (is_external(input) && tensor.GetTensorSizeInBytes() > DefaultInput::kMaxComparedBytes)
    return {};
  const Block contents = hold_contents(tensor);
  const auto [type, dims] = stored_form(tensor, *value.type);
  return {.weight =
              session.add_weight(value.name, type, dims, {.bytes = contents, .is_borrowed = true}),
          .default_input = std::make_shared<DefaultInput>(tensor, contents)};
}

// Enough to tell trained weights apart, and little enough to leave external data on the disk.
std::string_view middle_of(Ort::ConstValue tensor) {
  constexpr size_t kSampledBytes = 1024;
  const size_t size = tensor.GetTensorSizeInBytes();
  const size_t taken = std::min(size, kSampledBytes);
  return {static_cast<const char*>(tensor.GetTensorRawData()) + (size - taken) / 2, taken};
}

// All but the contents.
onnx::Value describe_value(Ort::ConstValueInfo source) {
  onnx::Value value{.name = source.GetName(), .is_constant = source.IsConstantInitializer()};
  const OrtTypeInfo* raw = nullptr;
  // ORT fails this call for a value whose type it could not infer.
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(source, &raw)).IsOK()) return value;
  const Ort::ConstTypeInfo info(raw);
  if (raw != nullptr && info.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    const Ort::TypeInfo element = info.GetSequenceTypeInfo().GetSequenceElementType();
    if (element.GetONNXType() != ONNX_TYPE_TENSOR) return value;
    value.inner_type = dtype_from_onnx(element.GetTensorTypeAndShapeInfo().GetElementType());
    value.is_sequence = true;
  }
  if (raw == nullptr || info.GetONNXType() != ONNX_TYPE_TENSOR) return value;
  const Ort::ConstTensorTypeAndShapeInfo tensor = info.GetTensorTypeAndShapeInfo();
  value.type = dtype_from_onnx(tensor.GetElementType());
  if (tensor.HasShape()) value.dims = tensor.GetShape();
  if (value.is_packed() && !value.is_constant) {
    if (!is_float(value.type.value_or(DType::F32))) value.inner_type = value.type;
    value.type.reset();
  }
  return value;
}

template <typename T>
std::vector<T> list_attribute(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

template <typename T>
T scalar_attribute(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

onnx::Attribute import_attribute(Ort::ConstOpAttr attribute) {
  OrtOpAttrType kind = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &kind)).IsOK()) return {};
  switch (kind) {
    case ORT_OP_ATTR_INT: return scalar_attribute<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return scalar_attribute<float>(attribute);
    case ORT_OP_ATTR_STRING: return scalar_attribute<std::string>(attribute);
    case ORT_OP_ATTR_INTS: return list_attribute<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS: return list_attribute<float>(attribute);
    case ORT_OP_ATTR_STRINGS: return list_attribute<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      const auto type = dtype_from_onnx(tensor.GetTensorTypeAndShapeInfo().GetElementType());
      if (!type) return {};
      return hold_tensor(attribute.GetName(), tensor.GetConst(), *type);
    }
    default: return {};
  }
}

// A nameless node is called what ORT's own profile calls it.
std::string name_of(Ort::ConstNode node) {
  std::string name = node.GetName();
  return name.empty() ? fmt::format("{}_{}", node.GetOperatorType(), node.GetId()) : name;
}

// Tells the bodies of one model apart.
std::string graph_path(Ort::ConstGraph graph, const std::string& parent) {
  // The branches of one If may share a name, but rarely their outputs as well.
  std::string path = fmt::format("{}/{}", parent, graph.GetName());
  for (const Ort::ConstValueInfo& output : graph.GetOutputs()) path += "/" + output.GetName();
  return path;
}

std::vector<std::string> axis_names_of(Ort::ConstValueInfo value) {
  if (!describe_value(value).dims) return {};
  const std::vector<const char*> names =
      value.TypeInfo().GetTensorTypeAndShapeInfo().GetSymbolicDimensions();
  return {names.begin(), names.end()};
}

class Importer {
 public:
  Importer(Ort::ConstGraph graph, KeepWeight keep) : graph_(graph), keep_(std::move(keep)) {
    for (const Ort::ConstNode& node : graph.GetNodes()) add_node(node);
  }

  std::vector<int> ids_of(const std::vector<Ort::ConstValueInfo>& values) {
    return transformed(values, [&](Ort::ConstValueInfo value) { return id_of(value); });
  }

  std::vector<int> ids_of_inputs(const std::vector<Ort::ConstValueInfo>& inputs) {
    std::vector<int> ids = ids_of(inputs);
    for (size_t place = 0; place < ids.size(); ++place)
      model_.values[ids[place]].axis_names = axis_names_of(inputs[place]);
    return ids;
  }

  onnx::Model& model() { return model_; }

 private:
  int id_of(Ort::ConstValueInfo info) {
    std::string name = info != nullptr ? info.GetName() : "";
    if (name.empty()) return onnx::kAbsent;
    const auto [found, is_new] = ids_.try_emplace(std::move(name), model_.values.size());
    if (!is_new) return found->second;
    onnx::Value value = describe_value(info);
    if (value.is_constant && value.type) {
      Ort::ConstValue tensor;
      const Ort::Status status = info.GetInitializer(tensor);
      const Ort::Value mapped =
          status.IsOK() ? Ort::Value(nullptr) : map_external_data(info, graph_);
      if (mapped != nullptr) tensor = mapped.GetConst();
      require(status.IsOK() || mapped != nullptr, "{}",
              status.IsOK() ? "" : status.GetErrorMessage());
      require(tensor != nullptr, "ORT has no contents for the constant '{}'", value.name);
      value.dims = tensor.GetTensorTypeAndShapeInfo().GetShape();
      value.weight = keep_(info, tensor, *value.type);
    }
    model_.values.push_back(std::move(value));
    return found->second;
  }

  void add_node(Ort::ConstNode source) {
    onnx::Node node{name_of(source),
                    source.GetDomain(),
                    source.GetOperatorType(),
                    source.GetSinceVersion(),
                    ids_of(source.GetInputs()),
                    ids_of(source.GetOutputs()),
                    ids_of(source.GetImplicitInputs())};
    if (node.domain == "ai.onnx") node.domain.clear();
    if (onnx::find_operator(node) != nullptr) {
      for (const Ort::ConstOpAttr& attribute : source.GetAttributes()) {
        node.attributes.emplace(attribute.GetName(), import_attribute(attribute));
      }
    }
    model_.nodes.push_back(std::move(node));
  }

  Ort::ConstGraph graph_;
  KeepWeight keep_;
  std::unordered_map<std::string, int> ids_;
  onnx::Model model_;
};

}  // namespace

ImportedGraph import_for_claiming(Ort::ConstGraph graph, std::string_view provider) {
  std::string samples;
  Importer importer(graph, [&](Ort::ConstValueInfo info, Ort::ConstValue tensor, DType type) {
    samples += hash_of(middle_of(tensor));
    const bool is_scalar = tensor.GetTensorTypeAndShapeInfo().GetElementCount() == 1;
    return is_scalar ? hold_tensor(info.GetName(), tensor, type) : nullptr;
  });
  onnx::Model& model = importer.model();
  auto node = model.nodes.begin();
  for (const Ort::ConstNode& source : graph.GetNodes()) {
    const char* owner = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(source, &owner));
    // ORT may ask again after giving this provider some nodes.
    if (owner != nullptr && owner != provider) node->owner = owner;
    ++node;
  }
  ImportedGraph imported{.weights_hash = hash_of(samples)};
  if (const Ort::ConstNode parent = graph.GetParentNode(); parent != nullptr) {
    imported.parent = name_of(parent);
    imported.path = graph_path(graph, imported.parent);
  } else {
    std::vector<Ort::ConstValueInfo> inputs = graph.GetInputs();
    std::erase_if(inputs, [](Ort::ConstValueInfo input) { return !input.IsRequiredGraphInput(); });
    model.inputs = importer.ids_of_inputs(inputs);
    const std::filesystem::path file = graph.GetModelPath();
    imported.name = file.empty() ? graph.GetName() : text_of(file.filename());
    imported.file = text_of(file);
  }
  model.outputs = importer.ids_of(graph.GetOutputs());
  imported.model = std::move(model);
  return imported;
}

runtime::Rehearsal::Driven import_driven(Ort::ConstNode source, const onnx::Model& model,
                                         const onnx::Node& node) {
  const auto name = [&](int id) { return id != onnx::kAbsent ? model.values[id].name : ""; };
  runtime::Rehearsal::Driven driven{node.op, transformed(node.operands(), name),
                                    transformed(node.outputs, name)};
  for (const Ort::AttrNameSubgraph& body : source.GetSubgraphs())
    driven.bodies[body.attr_name] = graph_path(body.sub_graph, name_of(source));
  return driven;
}

onnx::Model import_body(Ort::ConstGraph graph, runtime::Session& session) {
  Importer importer(graph, [&](Ort::ConstValueInfo info, Ort::ConstValue tensor, DType type) {
    return take_weight(info, tensor, type, session).weight;
  });
  onnx::Model& model = importer.model();
  model.outputs = importer.ids_of(graph.GetOutputs());
  std::vector<bool> is_own = transformed(model.values, &onnx::Value::is_constant);
  for (const onnx::Node& node : model.nodes) {
    for (const int id : node.results()) is_own[id] = true;
  }
  for (int id = 0; id < std::ssize(is_own); ++id) {
    if (!is_own[id]) model.inputs.push_back(id);
  }
  return std::move(model);
}

ImportedPartition import_partition(Ort::ConstGraph graph, Ort::ConstNode fused,
                                   runtime::Session& session, HeldWeights& held) {
  Importer importer(graph, [&](Ort::ConstValueInfo info, Ort::ConstValue tensor, DType type) {
    HeldWeight& taken = held[info.GetName()];
    if (!taken.weight) taken = take_weight(info, tensor, type, session);
    return taken.weight;
  });
  const std::vector<int> given = importer.ids_of_inputs(fused.GetInputs());
  onnx::Model& model = importer.model();
  model.outputs = importer.ids_of(fused.GetOutputs());
  std::map<std::string, Ort::ConstValueInfo> declared;
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) declared[input.GetName()] = input;
  FusedInputs inputs;
  std::vector<ir::WeightPtr> defaults;
  for (size_t position = 0; position < given.size(); ++position) {
    const onnx::Value& value = model.values[given[position]];
    if (value.weight && held[value.name].kept) {
      inputs.kept.emplace_back(position, held[value.name].kept);
      continue;
    }
    inputs.of_model.push_back(position);
    model.inputs.push_back(given[position]);
    HeldWeight& taken = held[value.name];
    if (!taken.weight && declared.contains(value.name))
      taken = take_default(declared[value.name], value, session);
    inputs.defaults.push_back(taken.default_input);
    defaults.push_back(taken.default_input ? taken.weight : nullptr);
  }
  // ORT 1.26 does not pass a fused node the values that its subgraphs use.
  for (const int id : model.nodes.at(0).captures) {
    if (model.values[id].is_constant || std::ranges::count(given, id) != 0) continue;
    model.inputs.push_back(id);
    inputs.is_incomplete = true;
  }
  return {std::move(model), std::move(inputs), std::move(defaults)};
}

}  // namespace strobe::ort

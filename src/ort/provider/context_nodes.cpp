#include "ort/provider/context_nodes.h"

#include "artifact/storage.h"
#include "base/path.h"
#include "base/transformed.h"
#include "base/version.h"

namespace strobe::ort {
namespace {

namespace fs = std::filesystem;

// Protocol buffers hold 2 GiB, and the rest of the model needs room too.
constexpr int64_t kMaxEmbeddedBytes = (int64_t{2} << 30) - (16 << 20);
constexpr const char* kOutputKey = "ep.context_file_path";
constexpr const char* kCompileAgain = "copy the model with its context again, or compile it again";

std::string setting(const Config& config, const std::string& key) {
  const auto found = config.find(key);
  return found != config.end() ? found->second : "";
}

template <typename T>
T attribute_of(Ort::ConstNode node, const char* name) {
  Ort::ConstOpAttr attribute;
  T value{};
  if (!node.GetAttributeByName(name, attribute).IsOK() || attribute == nullptr) return {};
  return attribute.GetValue(value).IsOK() ? std::move(value) : T{};
}

void require_embeddable(int64_t bytes) {
  require(bytes <= kMaxEmbeddedBytes,
          "the context takes {:.1f} GB, and an ONNX file holds at most 2 GB; put it beside the "
          "model, with ep.context_embed_mode=0 or embed_compiled_data_into_model=False",
          static_cast<double>(bytes) / 1e9);
}

// A model that was given as bytes has its folder only from the options.
fs::path place_of(const fs::path& model, const Config& config) {
  if (!model.empty()) return model;
  if (const std::string path = setting(config, kOutputKey); !path.empty())
    return path_from_text(path);
  const std::string folder =
      setting(config, "session.model_external_initializers_file_folder_path");
  require(!folder.empty(),
          "a compiled model with a context beside it was given as bytes; give its path instead, or "
          "set {} to that path",
          kOutputKey);
  return path_from_text(folder) / "model.onnx";
}

}  // namespace

bool is_own_context_node(Ort::ConstNode node) {
  return node.GetOperatorType() == "EPContext" && node.GetDomain() == "com.microsoft" &&
         attribute_of<std::string>(node, "source").starts_with("Strobe");
}

bool wants_compiled_model(const Config& config) {
  return setting(config, "ep.context_enable") == "1";
}

fs::path context_path(const Config& config, const fs::path& source,
                      const artifact::Context& context) {
  if (setting(config, "ep.context_embed_mode") == "1") {
    require_embeddable(artifact::weight_bytes(context));
    return {};
  }
  const fs::path output = path_from_text(setting(config, kOutputKey));
  require(!output.empty() || !source.empty(),
          "a context beside the model needs the compiled model's path; set {}, or embed it with "
          "ep.context_embed_mode=1",
          kOutputKey);
  // With no path given, ORT writes NAME_ctx.onnx.
  fs::path path = output.empty() ? source : output;
  if (path.extension() == ".onnx") path.replace_extension();
  return path += output.empty() ? "_ctx_strobe.bin" : "_strobe.bin";
}

ContextLink save_context(const artifact::Context& context, runtime::Session& session,
                         const fs::path& path) {
  ContextLink link{.is_embedded = path.empty(), .contents = text_of(path.filename())};
  // What is embedded cannot be mapped, so packed forms would gain little.
  const auto write = [&](std::ostream& out) {
    artifact::write_context(context, session, !link.is_embedded, out);
  };
  link.checksum = link.is_embedded ? artifact::write_text(link.contents, write)
                                   : artifact::write_file(path, write);
  require_embeddable(std::ssize(link.contents));
  return link;
}

OrtNode* make_context_node(const std::string& name, const char* provider, const ContextLink& link,
                           size_t number, const onnx::Model& partition,
                           const std::vector<std::string>& further_inputs) {
  std::vector<Ort::OpAttr> attributes;
  const auto add_text = [&](const char* key, std::string_view text) {
    attributes.emplace_back(key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  };
  const auto add_flag = [&](const char* key, int64_t flag) {
    attributes.emplace_back(key, &flag, 1, ORT_OP_ATTR_INT);
  };
  add_text("source", provider);
  add_text("ep_sdk_version", kVersion);
  add_text("notes", link.checksum);
  add_text("partition_name", std::to_string(number));
  add_flag("embed_mode", link.is_embedded ? 1 : 0);
  add_flag("main_context", number == 0 ? 1 : 0);
  if (number == 0) add_text("ep_cache_context", link.contents);
  const auto name_of = [&](int id) { return partition.values[id].name; };
  std::vector<std::string> inputs = transformed(partition.inputs, name_of);
  inputs.insert(inputs.end(), further_inputs.begin(), further_inputs.end());
  return Ort::Node("EPContext", "com.microsoft", name, inputs,
                   transformed(partition.outputs, name_of), attributes)
      .release();
}

LoadedContexts::LoadedContexts(std::span<const Ort::ConstNode> nodes, const Config& config,
                               const fs::path& model, runtime::Session& session) {
  for (const Ort::ConstNode& node : nodes) {
    if (attribute_of<int64_t>(node, "main_context") == 0) continue;
    const bool is_file = attribute_of<int64_t>(node, "embed_mode") == 0;
    auto contents = attribute_of<std::string>(node, "ep_cache_context");
    const auto checksum = attribute_of<std::string>(node, "notes");
    const fs::path place = is_file ? place_of(model, config) : "";
    const std::string label =
        is_file ? fmt::format("context {:.200?}", contents) : "embedded context";
    try {
      const artifact::Container container =
          is_file ? artifact::open_file(artifact::file_beside(place, contents))
                  : artifact::open_text(std::move(contents));
      require(container.checksum() == checksum, "it belongs to another compiled model");
      contexts_[checksum] = artifact::read_context(container, is_file, session);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("cannot read the compiled model's {}: {}; {}", label, error.what(), kCompileAgain);
    }
  }
}

const onnx::Model& LoadedContexts::take_partition(Ort::ConstNode node) {
  const auto context = contexts_.find(attribute_of<std::string>(node, "notes"));
  const auto number = attribute_of<std::string>(node, "partition_name");
  if (context != contexts_.end()) {
    const std::vector<onnx::Model>& partitions = context->second.partitions;
    const size_t place = std::strtoul(number.c_str(), nullptr, 10);
    if (place < partitions.size() && std::to_string(place) == number &&
        taken_.insert(&partitions[place]).second)
      return partitions[place];
  }
  fail("the compiled model is damaged, since no context has its node '{}'; {}", node.GetName(),
       kCompileAgain);
}

OrtCompiledModelCompatibility compatibility(const char* text,
                                            const std::vector<std::string>& signatures) {
  if (text == nullptr || *text == 0) return OrtCompiledModelCompatibility_EP_NOT_APPLICABLE;
  if (!artifact::is_readable(text)) return OrtCompiledModelCompatibility_EP_UNSUPPORTED;
  return std::ranges::count(signatures, text, artifact::compatibility_text) != 0
             ? OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL
             : OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION;
}

}  // namespace strobe::ort

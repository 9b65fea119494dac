#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>

#include "artifact/context.h"
#include "ort/api.h"
#include "ort/provider/session_config.h"

// ORT's EPContext nodes, each of which stands for a partition in a compiled model. The first holds
// the context or names its file. All have its checksum, and their partition's number in it.
namespace strobe::ort {

// Whether Strobe made it, on any of its devices.
bool is_own_context_node(Ort::ConstNode node);

bool wants_compiled_model(const Config& config);

// The attributes that tie nodes to a context.
struct ContextLink {
  bool is_embedded = false;
  std::string checksum;
  std::string contents;  // The context or the name of its file.
};

// Where the session's options put the context of a model that was read from `source`, which may be
// empty. Throws if it cannot be saved so. An empty path means within the model.
std::filesystem::path context_path(const Config& config, const std::filesystem::path& source,
                                   const artifact::Context& context);

ContextLink save_context(const artifact::Context& context, runtime::Session& session,
                         const std::filesystem::path& path);

// ORT takes the node.
OrtNode* make_context_node(const std::string& name, const char* provider, const ContextLink& link,
                           size_t number, const onnx::Model& partition,
                           const std::vector<std::string>& further_inputs);

// The contexts that a graph's nodes refer to.
class LoadedContexts {
 public:
  // Reads the contexts that these nodes hold or name. `model` is empty if it was given as bytes.
  LoadedContexts(std::span<const Ort::ConstNode> nodes, const Config& config,
                 const std::filesystem::path& model, runtime::Session& session);

  const std::map<std::string, artifact::Context>& by_checksum() const { return contexts_; }
  // Once for each node.
  const onnx::Model& take_partition(Ort::ConstNode node);

 private:
  std::map<std::string, artifact::Context> contexts_;
  std::set<const onnx::Model*> taken_;
};

// ORT's check, for a session on any of the devices with these signatures.
OrtCompiledModelCompatibility compatibility(const char* text,
                                            const std::vector<std::string>& signatures);

}  // namespace strobe::ort

#pragma once

#include <span>

#include "artifact/container.h"
#include "runtime/session.h"

// A context holds the partitions of a compiled model, with their weights. Those alone must be kept
// readable for good. Packed weights, kernels and verdicts are caches, and plans are made anew.
namespace strobe::artifact {

// What a session passes on to those that load its context.
struct Legacy {
  std::string precision;
  std::string warm_up_shapes;
  std::string model_hash;
  // The compatibility text of its packed weights, kernels and verdicts. Empty if it has none.
  std::string made_for;
};

struct Context {
  Legacy legacy;
  std::vector<onnx::Model> partitions;
  CacheEntries::ByHash cache_entries;
};

// The least that it takes when written.
int64_t weight_bytes(const Context& context);

// The partitions' weights must be the session's. Its forms on the host go too if `with_forms`.
void write_context(const Context& context, runtime::Session& session, bool with_forms,
                   std::ostream& out);

// Gives the session the weights and offers it the forms. They stay in the container if that
// `is_mapped`. Throws, with the cause alone, if the manifest is wrong.
Context read_context(const Container& container, bool is_mapped, runtime::Session& session);

// For ORT's check of compatibility, about a device of this signature.
std::string compatibility_text(const std::string& signature);
// Whether a context with such a text can be read, on any device.
bool is_readable(std::string_view compatibility);

}  // namespace strobe::artifact

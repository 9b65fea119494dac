#include <set>

#include "artifact/context.h"
#include "artifact/snapshot.h"
#include "base/transformed.h"
#include "base/version.h"

namespace strobe::artifact {
namespace {

Json unpacking_json(const runtime::Unpacking& unpacking) {
  const auto copy_json = [](const runtime::Unpacking::Copy& copy) {
    return Json::array({copy.extents, copy.packed.offset, copy.packed.strides, copy.plain.offset,
                        copy.plain.strides});
  };
  return {{"element_bytes", unpacking.element_bytes},
          {"inverts_top_bits", unpacking.inverts_top_bits},
          {"copies", transformed(unpacking.copies, copy_json)}};
}

class ContextWriter {
 public:
  ContextWriter(runtime::Session& session, bool with_forms, std::ostream& out)
      : store_(session.weights()),
        with_forms_(with_forms && session.backend().is_host()),
        container_(out) {
    if (!with_forms_) return;
    for (const auto& [key, form] : store_.forms())
      forms_[key] = add(view_of(form.block, form.bytes));
  }

  void write(const Context& context) {
    const auto partition_json = [&](const onnx::Model& model) {
      return to_json(model, [&](const ir::WeightPtr& weight) { return number_of(weight); });
    };
    const Json partitions = transformed(context.partitions, partition_json);
    Json entries = Json::object();
    for (const auto& [hash, contents] : context.cache_entries) entries[hash] = add(contents);
    const Json manifest{{"version", kVersion},
                        {"precision", context.legacy.precision},
                        {"warm_up_shapes", context.legacy.warm_up_shapes},
                        {"model_hash", context.legacy.model_hash},
                        {"made_for", context.legacy.made_for},
                        {"partitions", partitions},
                        {"weights", weights_},
                        {"forms", forms_},
                        {"cache_entries", entries}};
    container_.finish(manifest.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

 private:
  Json add(std::string_view part) {
    const Extent extent = container_.add(part);
    return {extent.offset, extent.bytes};
  }

  // One that is only used packed is stored only so.
  size_t number_of(const ir::WeightPtr& weight) {
    const auto [known, is_new] = numbers_.try_emplace(weight.get(), weights_.size());
    if (!is_new) return known->second;
    const std::string& digest = weight->digest(on_own_threads);
    Json json{{"name", weight->name()},
              {"type", onnx_code(weight->type())},
              {"dims", weight->dims()},
              {"digest", digest}};
    const runtime::WeightStore::Use use = store_.use_of(*weight);
    if (with_forms_ && use.unpacking && !use.is_plain) {
      json["part"] = forms_.at(use.packed_key);
      json["unpacking"] = unpacking_json(use.unpacking());
    } else {
      Json& part = forms_[runtime::plain_key(digest)];
      if (part.is_null()) part = add(view_of(weight->bytes(), weight->byte_count()));
      json["part"] = part;
    }
    weights_.push_back(std::move(json));
    return known->second;
  }

  const runtime::WeightStore& store_;
  bool with_forms_;
  ContainerWriter container_;
  std::map<const ir::Weight*, size_t> numbers_;
  Json weights_ = Json::array();
  Json forms_ = Json::object();
};

}  // namespace

int64_t weight_bytes(const Context& context) {
  std::set<ir::WeightPtr> weights;
  for (const onnx::Model& partition : context.partitions) {
    for (const onnx::Value& value : partition.values) weights.insert(value.weight);
  }
  int64_t total = 0;
  for (const ir::WeightPtr& weight : weights) total += weight ? weight->byte_count() : 0;
  return total;
}

void write_context(const Context& context, runtime::Session& session, bool with_forms,
                   std::ostream& out) {
  ContextWriter(session, with_forms, out).write(context);
}

std::string compatibility_text(const std::string& signature) {
  return fmt::format("format {}; Strobe {}; {}", kFormat, kVersion, signature);
}

}  // namespace strobe::artifact

#include <cstring>

#include "artifact/context.h"
#include "artifact/snapshot.h"
#include "base/error.h"
#include "base/version.h"

namespace strobe::artifact {
namespace {

Extent extent_from(const Json& json) { return {json.at(0), json.at(1)}; }

runtime::Unpacking unpacking_from(const Json& json) {
  runtime::Unpacking unpacking{.element_bytes = json.at("element_bytes"),
                               .inverts_top_bits = json.at("inverts_top_bits")};
  for (const Json& copy : json.at("copies"))
    unpacking.copies.push_back({copy.at(0), {copy.at(1), copy.at(2)}, {copy.at(3), copy.at(4)}});
  return unpacking;
}

ir::WeightPtr read_weight(const Json& json, const Container& container, bool is_mapped,
                          runtime::Session& session) {
  const std::string name = json.at("name");
  const DType type = type_from(json.at("type"));
  const auto dims = json.at("dims").get<std::vector<int64_t>>();
  const int64_t bytes = checked_elements(dims) * byte_size(type);
  const Extent extent = extent_from(json.at("part"));
  Block part = container.part(extent);
  ir::Weight::Contents contents{.is_mapped = is_mapped, .digest = json.at("digest")};
  if (!json.contains("unpacking")) {
    require(extent.bytes == bytes, "the weight '{}' has the wrong size", name);
    // A copy of its own can go as soon as it is packed.
    contents.bytes = is_mapped ? part : allocate_host(bytes);
    if (!is_mapped) std::memcpy(contents.bytes.get(), part.get(), bytes);
    return session.add_weight(name, type, dims, std::move(contents));
  }
  runtime::Unpacking unpacking = unpacking_from(json["unpacking"]);
  // A packed form leaves out at most the lower halves.
  require(bytes <= 2 * extent.bytes && unpacking.fits(extent.bytes, bytes),
          "the weight '{}' cannot be unpacked", name);
  contents.is_mapped = false;
  ir::WeightPtr weight = session.add_weight(name, type, dims, std::move(contents));
  weight->release([unpacking = std::move(unpacking), part = std::move(part), bytes](
                      std::byte* plain) { unpacking.apply(part.get(), {plain, plain + bytes}); });
  return weight;
}

Context read_manifest(const Json& manifest, const Container& container, bool is_mapped,
                      runtime::Session& session) {
  Context context{{manifest.at("precision"), manifest.at("warm_up_shapes"),
                   manifest.at("model_hash"), manifest.at("made_for")}};
  std::vector<ir::WeightPtr> weights;
  for (const Json& weight : manifest.at("weights"))
    weights.push_back(read_weight(weight, container, is_mapped, session));
  for (const Json& partition : manifest.at("partitions"))
    context.partitions.push_back(partition_from(partition, weights));
  for (const auto& [hash, json] : manifest.at("cache_entries").items()) {
    const Extent extent = extent_from(json);
    context.cache_entries[hash] = view_of(container.part(extent), extent.bytes);
  }
  // Another version may mean another layout by the same recipe.
  if (is_mapped && session.backend().is_host() && manifest.at("version") == kVersion) {
    runtime::Forms forms;
    for (const auto& [key, json] : manifest.at("forms").items())
      forms[key] = {container.part(extent_from(json)), extent_from(json).bytes};
    session.weights().offer(std::move(forms));
  }
  return context;
}

}  // namespace

Context read_context(const Container& container, bool is_mapped, runtime::Session& session) {
  try {
    return read_manifest(Json::parse(container.manifest()), container, is_mapped, session);
  } catch (const Json::exception& error) {
    fail("its manifest is damaged ({})", error.what());
  } catch (const std::out_of_range&) {
    fail("its manifest is damaged: it refers to something that it lacks");
  }
}

bool is_readable(std::string_view compatibility) {
  return compatibility.starts_with(fmt::format("format {};", kFormat));
}

}  // namespace strobe::artifact

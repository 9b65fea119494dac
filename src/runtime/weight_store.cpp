#include "runtime/weight_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/pages.h"
#include "base/shared_blocks.h"
#include "ir/printer.h"

namespace strobe::runtime {
namespace {

constexpr const char* kPlain = "plain";

std::string key_of(const std::string& digest, const std::string& recipe) {
  return digest + " " + recipe;
}

}  // namespace

std::string plain_key(const std::string& digest) { return key_of(digest, kPlain); }

ir::WeightPtr WeightStore::add(std::string name, DType type, std::vector<int64_t> dims,
                               ir::Weight::Contents contents) {
  while (weights_.contains(name)) name += fmt::format("#{}", weights_.size());
  const auto weight =
      std::make_shared<ir::Weight>(name, type, std::move(dims), std::move(contents));
  weights_[name] = weight;
  return weight;
}

WeightStore::Bytes WeightStore::bytes() const {
  Bytes sum = of_forms_;
  for (const auto& [name, weak] : weights_) {
    const ir::WeightPtr weight = weak.lock();
    if (!weight || !weight->is_held() || (!backend_.is_host() && uses_.contains(name))) continue;
    sum.all += weight->byte_count();
    if (backend_.is_host() && weight->is_mapped()) sum.shared += weight->byte_count();
  }
  return sum;
}

WeightStore::Use WeightStore::use_of(const ir::Weight& weight) const {
  const auto found = uses_.find(weight.name());
  const bool is_ours = found != uses_.end() && weights_.at(weight.name()).lock().get() == &weight;
  return is_ours ? found->second : Use{};
}

ir::WeightPtr WeightStore::folded(const ir::Graph& graph, const std::function<Block()>& compute,
                                  const Queue& queue) {
  const ir::Graph anonymous{graph.values, graph.outputs};
  ir::WeightPtr& weight = folded_[print(anonymous)];
  if (weight) return weight;
  const ir::Value& result = graph[graph.outputs[0].value];
  weight = add("folded", result.type, resolve(result.shape, {}), {compute()});
  for (const ir::Value& value : graph.values) {
    const auto* constant = value.as<ir::Constant>();
    if (constant != nullptr && uses_.try_emplace(constant->weight->name()).second) {
      share_host_copy(*constant->weight, queue);
      note_freed(*constant->weight);
    }
  }
  return weight;
}

Block WeightStore::plain(const ir::WeightPtr& weight, const Queue& queue) {
  Block& device = taken_[{weight->name(), kPlain}];
  if (device) return device;
  const int64_t bytes = weight->byte_count();
  const auto upload = [&] { return backend_.upload(weight->bytes(), bytes, queue); };
  if (borrows_) return device = upload();
  // A digest would read all of a table of which Runs may need only a few rows.
  if (backend_.is_host() && weight->is_mapped()) {
    device = upload();
    if (mapped_.insert(device.get()).second) of_forms_.all += bytes, of_forms_.shared += bytes;
  } else {
    const auto make = [&] { return backend_.is_host() ? weight->own_bytes() : upload(); };
    device = find_or_make(plain_key(weight->digest(queue.parallel_for)), {kPlain, bytes, make});
  }
  uses_[weight->name()].is_plain = true;
  if (backend_.is_host()) weight->hold(device);
  weight->release([&backend = backend_, device, bytes](std::byte* host) {
    backend.download(host, device.get(), bytes, {});
  });
  note_freed(*weight);
  return device;
}

Block WeightStore::packed(const ir::WeightPtr& weight, const Recipe& recipe, const Queue& queue) {
  Block& form = taken_[{weight->name(), recipe.name}];
  if (form) return form;
  if (borrows_) return form = recipe.pack();
  const std::string key = key_of(weight->digest(queue.parallel_for), recipe.name);
  form = find_or_make(key, recipe);
  Use& use = uses_[weight->name()];
  if (recipe.unpacking) {
    use.packed_key = key;
    use.unpacking = recipe.unpacking;
    weight->release(
        [form, unpacking = use.unpacking, bytes = weight->byte_count()](std::byte* plain) {
          unpacking().apply(form.get(), {plain, plain + bytes});
        });
  } else {
    share_host_copy(*weight, queue);
  }
  note_freed(*weight);
  return form;
}

Block WeightStore::find_or_make(const std::string& key, const Recipe& recipe) {
  if (const auto known = forms_.find(key); known != forms_.end()) return known->second.block;
  const auto offered = offered_.find(key);
  const std::string in_process = fmt::format("{} {} {}", device_, recipe.bytes, key);
  Block block = offered != offered_.end() && offered->second.bytes == recipe.bytes
                    ? offered->second.block
                    : find_shared(in_process);
  if (block) {
    block = backend_.borrow(std::move(block), recipe.bytes);
    of_forms_.shared += recipe.bytes;
  } else {
    block = share(in_process, recipe.pack());
  }
  of_forms_.all += recipe.bytes;
  forms_[key] = {block, recipe.bytes};
  return block;
}

// For a weight that is kept only in case a later plan needs it.
void WeightStore::share_host_copy(const ir::Weight& weight, const Queue& queue) {
  if (!weight.is_held() || weight.is_mapped()) return;
  const std::string key =
      fmt::format("host {} {}", weight.byte_count(), weight.digest(queue.parallel_for));
  Block known = find_shared(key);
  weight.hold(known ? std::move(known) : share(key, weight.own_bytes()));
}

// ORT's copy may have come from malloc, which would keep it and so double the memory. A trim walks
// the whole process's heap, so larger models take larger strides.
void WeightStore::note_freed(const ir::Weight& weight) {
  constexpr int64_t kMinStride = 8 << 20;
  if (weight.is_mapped()) return;
  freed_bytes_ += weight.byte_count();
  if (freed_bytes_ - bytes_at_trim_ < std::max(kMinStride, freed_bytes_ / 16)) return;
  bytes_at_trim_ = freed_bytes_;
  trim_heap();
}

}  // namespace strobe::runtime

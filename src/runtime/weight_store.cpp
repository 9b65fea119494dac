#include "runtime/weight_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/pages.h"
#include "ir/printer.h"

namespace strobe::runtime {

ir::WeightPtr WeightStore::add(std::string name, DType type, std::vector<int64_t> dims,
                               Block bytes) {
  while (weights_.contains(name)) name += fmt::format("#{}", weights_.size());
  const auto weight = std::make_shared<ir::Weight>(name, type, std::move(dims), std::move(bytes));
  weights_[name] = weight;
  return weight;
}

int64_t WeightStore::bytes() const {
  int64_t total = bytes_of_forms_;
  for (const auto& [name, weak] : weights_) {
    const ir::WeightPtr weight = weak.lock();
    if (weight && weight->is_held() && (backend_.is_host() || !used_.contains(name)))
      total += weight->byte_count();
  }
  return total;
}

ir::WeightPtr WeightStore::folded(const ir::Graph& graph, const std::function<Block()>& compute) {
  const ir::Graph anonymous{graph.values, graph.outputs};
  ir::WeightPtr& weight = folded_[print(anonymous)];
  if (!weight) {
    const ir::Value& result = graph[graph.outputs[0].value];
    weight = add("folded", result.type, resolve(result.shape, {}), compute());
    for (const ir::Value& value : graph.values) {
      if (const auto* constant = value.as<ir::Constant>()) used_.insert(constant->weight->name());
    }
  }
  return weight;
}

Block WeightStore::plain(const ir::WeightPtr& weight, const Queue& queue) {
  const int64_t bytes = weight->byte_count();
  return packed(weight, "plain", bytes, [&] {
    Block device = backend_.upload(weight->bytes(), bytes, queue);
    if (borrows_) return device;
    weight->release([&backend = backend_, device, bytes](std::byte* host) {
      backend.download(host, device.get(), bytes, {});
    });
    return device;
  });
}

Block WeightStore::packed(const ir::WeightPtr& weight, const std::string& recipe, int64_t bytes,
                          const std::function<Block()>& pack) {
  Block& form = forms_[{weight->name(), recipe}];
  if (form) return form;
  form = pack();
  bytes_of_forms_ += bytes;
  used_.insert(weight->name());
  // ORT's copy may have come from malloc, which would keep it and so double the memory. A trim
  // walks the whole process's heap, so larger models take larger strides.
  constexpr int64_t kMinStride = 8 << 20;
  formed_bytes_ += weight->byte_count();
  if (!borrows_ && formed_bytes_ - bytes_at_trim_ >= std::max(kMinStride, formed_bytes_ / 16)) {
    bytes_at_trim_ = formed_bytes_;
    trim_heap();
  }
  return form;
}

}  // namespace strobe::runtime

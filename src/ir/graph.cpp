#include "ir/graph.h"

#include <algorithm>
#include <iterator>

namespace strobe::ir {

void unite(Origins& origins, const Origins& more) {
  if (more.empty()) return;
  Origins united;
  united.reserve(origins.size() + more.size());
  std::ranges::set_union(origins, more, std::back_inserter(united));
  origins = std::move(united);
}

const View* Value::plain_view() const {
  const auto* view = as<View>();
  return view != nullptr && view->checked.empty() ? view : nullptr;
}

std::optional<double> Value::number() const {
  const auto* literal = as<Literal>();
  if (literal == nullptr) return std::nullopt;
  return is_float(type) ? literal->value.real : static_cast<double>(literal->value.integer);
}

const Contraction* Value::contraction() const {
  if (const auto* matmul = as<MatMul>()) return matmul;
  return as<Conv>();
}

const Quantization* Value::quantized_weights() const {
  if (contraction() == nullptr) return nullptr;
  const std::optional<Quantization>& weights = contraction()->quantized[1];
  return weights ? &*weights : nullptr;
}

bool decodes(const Graph& graph, const Value& attention) {
  return attention.as<Attention>()->has_cache && attention.shape[attention.rank() - 2].is(1) &&
         graph[attention.operands[Attention::Bias]].is_empty();
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Output& output : graph.outputs) ++uses[output.value];
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for (const ValueId operand : graph[id].operands) ++uses[operand];
  }
  return uses;
}

}  // namespace strobe::ir

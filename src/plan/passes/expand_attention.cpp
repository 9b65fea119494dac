#include <cmath>

#include "ir/arithmetic.h"
#include "ir/attention.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"

namespace strobe::plan {

void expand_attention(ir::Graph& graph, const TakesAttention& takes) {
  const auto is_declined = [&](const ir::Value& value) {
    const auto* attention = value.as<ir::Attention>();
    if (attention == nullptr) return false;
    const ir::Shape& keys = graph[value.operands[ir::Attention::Keys]].shape;
    const AttentionForm form{
        value.type,
        value.shape[value.rank() - 2],
        graph[value.operands[ir::Attention::Query]].shape.back(),
        value.shape.back(),
        element_count(std::span(value.shape).first(value.rank() - 1)) * keys.back(),
        decodes(graph, value)};
    const auto scale = static_cast<float>(attention->scale);
    const bool is_usual = !keys.back().is(0) && !keys.back().is(1) && !form.depth.is(0) &&
                          scale > 0 && std::isfinite(scale);
    return value.type == DType::F64 || !(is_usual || form.decodes) || !takes(form);
  };
  rewrite_where(graph, is_declined, [&](ir::Builder&, ir::ValueId id, const auto& operands) {
    ir::Attending parts = attending(*graph[id].as<ir::Attention>(), operands);
    if (parts.v.type() != parts.q.type()) {
      parts.k = move_axis(numbers_in_cache(move_axis(parts.k, 2, 3)), 2, 3);
      parts.v = numbers_in_cache(parts.v);
    }
    if (parts.how.slides && parts.starts && parts.how.lowest) {
      parts.starts =
          tokens_in_cache(*parts.starts + 1, parts.v.extent(2), 1 - parts.how.lowest->pin()) - 1;
    }
    return parts.mix(parts.weights(parts.scores().masked));
  });
}

}  // namespace strobe::plan

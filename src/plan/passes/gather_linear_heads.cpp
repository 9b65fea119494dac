#include <algorithm>
#include <map>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"
#include "plan/placement/layout.h"

namespace strobe::plan {
namespace {

using ir::ScalarOp;
using ir::Tensor;

// Each further operation builds the head again with all its nodes, which would be quadratic.
constexpr size_t kMaxHeadNodes = 24;

struct GatheredHead {
  bool add(ScalarOp op, Tensor other) {
    const std::optional<Tensor> vector = repeated_vector(other, sums.value().channel_axis());
    if (op == ScalarOp::Mul && vector && !addend) {
      scale = scale ? *scale * *vector : *vector;
      if (bias) bias = *bias * *vector;
    } else if (op == ScalarOp::Add && vector) {
      bias = bias ? *bias + *vector : *vector;
    } else if (op == ScalarOp::Add && !addend && is_whole(other.builder().graph(), other.id())) {
      addend = other;
    } else {
      return false;
    }
    return true;
  }

  Tensor build() const {
    const auto spread = [&](Tensor vector) {
      return along_axis(vector, sums.value().channel_axis(), sums.rank());
    };
    Tensor x = scale ? sums * spread(*scale) : sums;
    if (bias) x = x + spread(*bias);
    return addend ? x + *addend : x;
  }

  Tensor sums;
  std::optional<Tensor> scale, bias, addend;
  ir::Origins origins;
};

}  // namespace

void gather_linear_heads(ir::Graph& graph) {
  const auto is_linear = [&](const ir::Value& value) {
    return (value.is_map(ScalarOp::Add) || value.is_map(ScalarOp::Mul)) && is_float(value.type);
  };
  const auto follows = [&](const ir::Value& value, const auto& is_it) {
    return is_linear(value) &&
           std::ranges::any_of(value.operands, [&](ValueId id) { return is_it(graph[id]); });
  };
  const auto is_contraction = [](const ir::Value& value) { return value.contraction() != nullptr; };
  const auto is_first = [&](const ir::Value& value) { return follows(value, is_contraction); };
  // One operation alone is in order.
  if (std::ranges::none_of(graph.values,
                           [&](const ir::Value& value) { return follows(value, is_first); }))
    return;

  const std::vector<int> uses = count_uses(graph);
  std::map<ValueId, GatheredHead> heads;
  const auto gather = [&](ir::Builder& builder, ValueId id,
                          const std::vector<Tensor>& operands) -> std::optional<Tensor> {
    for (const int side : {0, 1}) {
      const ValueId from = graph[id].operands[side];
      if (graph[from].contraction()) heads.insert({from, {operands[side]}});
      if (uses[from] != 1 || !heads.contains(from)) continue;
      GatheredHead head = heads.at(from);
      if (head.origins.size() >= kMaxHeadNodes ||
          !head.add(graph[id].as<ir::Map>()->op, operands[1 - side]))
        continue;
      ir::unite(head.origins, graph[id].origins);
      builder.set_origins(head.origins);
      return heads.emplace(id, std::move(head)).first->second.build();
    }
    return std::nullopt;
  };
  rewrite_where(graph, is_linear, gather);
}

}  // namespace strobe::plan

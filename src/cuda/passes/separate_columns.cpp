#include <algorithm>
#include <numeric>

#include "cuda/passes/linear_layer.h"
#include "cuda/passes/passes.h"
#include "ir/movement.h"

namespace strobe::cuda {
namespace {

// For each linear layer, the largest n such that each reader takes only every n-th column.
std::vector<int64_t> column_periods(const ir::Graph& graph) {
  std::vector<int64_t> periods(graph.size());
  for (const ir::Output& output : graph.outputs) periods[output.value] = 1;
  for (const ir::Value& reader : graph.values) {
    const ir::View* view = reader.plain_view();
    if (view == nullptr || view->map.empty() || !view->map.back().is_static()) {
      for (const ir::ValueId operand : reader.operands) periods[operand] = 1;
      continue;
    }
    int64_t& period = periods[reader.operands[0]];
    for (const ir::Size stride : view->map.back().strides)
      period = std::gcd(period, stride.sample());
  }
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const bool may_move = periods[id] > 1 && is_linear_layer(graph, graph[id]);
    periods[id] = may_move ? std::gcd(periods[id], graph[id].shape.back().sample()) : 1;
  }
  return periods;
}

// Columns 0, period, 2 * period and so on come first, then 1, period + 1 and so on.
ir::Tensor dealt_out(ir::Tensor x, int64_t period) {
  const int last = x.rank() - 1;
  ir::Shape split = x.shape();
  split.back() = floor_div(split.back(), period);
  split.emplace_back(period);
  return reshape(move_axis(reshape(x, split), last + 1, last), x.shape());
}

}  // namespace

void separate_columns(ir::Graph& graph) {
  const std::vector<int64_t> periods = column_periods(graph);
  if (std::ranges::count(periods, 1) == graph.size()) return;
  rewrite(graph,
          [&](ir::Builder& builder, ir::ValueId id,
              const std::vector<ir::Tensor>& operands) -> std::optional<ir::Tensor> {
            const ir::Value& value = graph[id];
            if (periods[id] > 1) {
              const auto [matrix, bias] = weights_of(graph, value, builder);
              return apply_layer(operands[0],
                                 {dealt_out(matrix, periods[id]), dealt_out(bias, periods[id])},
                                 value.contraction()->epilogue);
            }
            const int64_t period = operands.empty() ? 1 : periods[value.operands[0]];
            if (period == 1) return std::nullopt;
            ir::IndexMap map = value.plain_view()->map;
            const int64_t first = map.back().offset.sample();
            const int64_t columns = operands[0].shape().back().sample();
            map.back().offset = first % period * (columns / period) + first / period;
            for (ir::Size& stride : map.back().strides) stride = stride.sample() / period;
            return view(operands[0], map, value.shape);
          });
}

}  // namespace strobe::cuda

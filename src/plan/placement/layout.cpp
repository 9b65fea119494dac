#include "plan/placement/layout.h"

#include <algorithm>
#include <cstdlib>

namespace strobe::plan {
namespace {

// The order of a view's source that best gives `order` to the view.
Order order_of_source(const ir::View& view, const Order& order) {
  std::vector<int> innermost(view.map.size(), kAbsent);
  for (int position = 0; position < std::ssize(order); ++position) {
    for (size_t axis = 0; axis < view.map.size(); ++axis) {
      if (view.map[axis].uses(order[position])) innermost[axis] = position;
    }
  }
  Order result = row_major(static_cast<int>(view.map.size()));
  std::ranges::stable_sort(result, {}, [&](int axis) { return innermost[axis]; });
  return result;
}

}  // namespace

Order row_major(int rank) { return ir::axis_range(0, rank); }

Order channels_last(int rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<Order> wanted_orders(const ir::Graph& graph) {
  std::vector<Order> wanted(graph.size());
  const auto want = [&](ValueId id, Order (*order)(int)) { wanted[id] = order(graph[id].rank()); };
  for (const ir::Output& output : graph.outputs) want(output.value, row_major);
  // What is wanted of each value, or else of the maps that follow it.
  std::vector<Order> later(graph.size());
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    if (!wanted[id].empty()) later[id] = wanted[id];
    if (const ir::Contraction* contraction = value.contraction()) {
      const auto order = value.as<ir::Conv>() ? channels_last : row_major;
      want(value.operands[0], order);
      for (const int position : whole_operands(contraction->epilogue))
        want(value.operands[position], order);
    } else if (value.as<ir::Attention>()) {
      for (int position = 0; position < std::ssize(value.operands); ++position) {
        if (position != ir::Attention::Keys) want(value.operands[position], row_major);
      }
    } else if (value.as<ir::Merge>() || value.as<ir::Unpack>() || value.as<ir::Routine>() ||
               value.as<ir::Recurrent>()) {
      for (const ValueId operand : value.operands) want(operand, row_major);
    } else if (value.as<ir::Map>()) {
      for (const ValueId operand : value.operands) later[operand] = later[id];
    } else if (value.as<ir::Gather>()) {
      // If the order has to change, that is cheaper before the tensor grows.
      const ir::Value& source = graph[value.operands[0]];
      if (wanted[value.operands[0]].empty() && source.rank() == value.rank() &&
          element_count(source.shape).sample() < element_count(value.shape).sample()) {
        wanted[value.operands[0]] = later[id];
      }
    } else if (value.plain_view() != nullptr && !wanted[id].empty()) {
      wanted[value.operands[0]] = order_of_source(*value.plain_view(), wanted[id]);
    }
  }
  return wanted;
}

Order order_by_stride(Order axes, const Affine& address) {
  Order used = axes;
  std::erase_if(used, [&](int axis) { return !address.uses(axis); });
  std::ranges::stable_sort(used, {},
                           [&](int axis) { return -std::abs(address.stride(axis).sample()); });
  auto next = used.begin();
  for (int& axis : axes) {
    if (address.uses(axis)) axis = *next++;
  }
  return axes;
}

bool is_dense(const Affine& address, const Shape& shape, const Order& order) {
  const Affine dense = dense_address(shape, order);
  return std::ranges::all_of(order, [&](int axis) {
    return shape[axis].is(1) || alike(address.stride(axis), dense.stride(axis));
  });
}

bool is_whole(const ir::Graph& graph, ValueId id) {
  const ir::Value& value = graph[id];
  const ir::View* view = value.plain_view();
  if (view == nullptr)
    return !value.as<ir::View>() && !value.as<ir::Literal>() && !value.as<ir::Iota>();
  return is_dense(compose(row_major_address(graph[value.operands[0]].shape), view->map),
                  value.shape, row_major(value.rank()));
}

std::vector<Shape> regroup_axes(const Shape& extents, const std::vector<Order>& runs,
                                const std::vector<Affine*>& expressions) {
  std::vector<Shape> result;
  std::vector<int> innermost;  // For each new axis, the old one whose stride it takes.
  for (const Order& run : runs) {
    Shape& joined = result.emplace_back();
    for (const int axis : run) {
      if (extents[axis].is(1)) continue;
      const auto continues = [&](const Affine* affine) {
        return same(affine->stride(innermost.back()), affine->stride(axis) * extents[axis]);
      };
      if (!joined.empty() && std::ranges::all_of(expressions, continues)) {
        joined.back() = joined.back() * extents[axis];
        innermost.back() = axis;
      } else {
        joined.push_back(extents[axis]);
        innermost.push_back(axis);
      }
    }
  }
  for (Affine* affine : expressions) {
    std::vector<Size> strides;
    strides.reserve(innermost.size());
    for (const int axis : innermost) strides.push_back(affine->stride(axis));
    affine->strides = std::move(strides);
  }
  return result;
}

}  // namespace strobe::plan

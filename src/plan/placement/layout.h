#pragma once

#include <vector>

#include "plan/plan.h"

// Layout is a choice of strides: the order in which a value's axes are packed.
namespace strobe::plan {

// Axes, outermost first.
using Order = std::vector<int>;

Order row_major(int rank);
Order channels_last(int rank);

// For each value, the order that spares its consumers a copy, or an empty one if they don't mind.
std::vector<Order> wanted_orders(const ir::Graph& graph);

// `axes` from the longest stride to the shortest. An axis that the address ignores keeps its place.
Order order_by_stride(Order axes, const Affine& address);

// Whether the address has the strides of `shape` packed in `order`, at whatever offset.
bool is_dense(const Affine& address, const Shape& shape, const Order& order);

// Whether the value is stored whole, or is a view that only renames the axes of one that is.
bool is_whole(const ir::Graph& graph, ValueId id);

// Moves the expressions to new axes, made from each run in turn: axes of extent 1 are dropped, and
// neighbours that every expression steps through as one are joined. Returns each run's extents.
std::vector<Shape> regroup_axes(const Shape& extents, const std::vector<Order>& runs,
                                const std::vector<Affine*>& expressions);

}  // namespace strobe::plan

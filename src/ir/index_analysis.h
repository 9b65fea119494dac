#pragma once

#include "ir/graph.h"

// Finds what a value is where it depends on indices and sizes alone. An answer may record guards.
namespace strobe::ir {

// A value's element for each point of some space.
struct Element {
  ValueId value;
  IndexMap index;
};

// The same element, behind any views and reshapes that only move it.
Element behind_movement(const Graph& graph, Element element, const Shape& space);

// Whether its elements are 0, 1, 2 and so on, in row-major order.
bool counts_up(const Graph& graph, ValueId id);

// For a comparison of affine integers, an expression that is at most 0 exactly where it holds.
std::optional<Affine> comparison_of(const Graph& graph, const Element& element, const Shape& space);

// Whether the expression is at most 0, if that is the same at every point.
std::optional<bool> decide(const Affine& expression, const Shape& space);

}  // namespace strobe::ir

#pragma once

#include <string>

#include "ir/graph.h"

namespace strobe::ir {

// One line for each value. The text is stable: equal graphs print alike. But C++ leaves open the
// order of two operands, so a lowering in a golden test must build at most one in each statement.
std::string print(const Graph& graph);

// `buffers` comes before the number of what a load reads.
std::string print(const Instruction& instruction, std::string_view buffers);
std::string print_epilogue(const Epilogue& epilogue, std::string_view buffers);
std::string print(const Attention& attention);
std::string print(const Routine& routine);
// "  # node, node", or nothing if there are none.
std::string print(const Origins& origins, const NodeLabels& nodes);

std::string format_as(const Window& window);

}  // namespace strobe::ir

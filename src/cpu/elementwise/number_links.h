#pragma once

#include <optional>
#include <vector>

#include "cpu/microkernels.h"

// Reaching a link and its patch takes longer than most links do. So those with a literal carry it,
// and some neighbours become one.
namespace strobe::cpu {

// The link that does `op` with this number for its patch, if there is one.
std::optional<Link> number_link(Link::Op op, float number);

void append_link(std::vector<Link>& links, const Link& link);

}  // namespace strobe::cpu

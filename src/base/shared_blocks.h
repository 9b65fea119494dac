#pragma once

#include <string>

#include "base/block.h"

// Immutable blocks that a process needs only once, by a key that says all that they hold. The table
// keeps none of them alive. Safe to use from any thread.
namespace strobe {

// Null if nobody has it.
Block find_shared(const std::string& key);

// What to keep instead of `block`: the same bytes, which another thread may have offered first.
Block share(const std::string& key, Block block);

}  // namespace strobe

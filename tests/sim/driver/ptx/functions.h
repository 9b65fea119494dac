#pragma once

#include <string_view>

#include "ptx/instruction.h"

// The pure functions. Looking up one that does not exist throws Unsupported.
namespace sim::ptx {

struct Function {
  // The opcode, and the modifiers that change its meaning.
  std::string_view name;
  int arity;
  Compute compute;
};

// One function serves integers of every width, and moves of any type.
const Function& integer_function(std::string_view name);
const Function& float_function(std::string_view name, Type type);

// Between different types. To an integer, a float must have been rounded already.
Compute conversion(Type to, Type from, bool saturating);

// A double holds every value of every float type.
double widen(uint64_t bits, Type type);

// The third operand of "compare" is the set of relations for which it is true.
inline constexpr uint64_t kLess = 1;
inline constexpr uint64_t kEqual = 2;
inline constexpr uint64_t kGreater = 4;
inline constexpr uint64_t kUnordered = 8;

}  // namespace sim::ptx

#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/affine.h"
#include "ir/scalar_op.h"

// A scalar body says what happens at one point of a loop nest. Kernels and epilogues have one.
namespace strobe::ir {

inline constexpr int kAbsent = -1;

// The first four actions are primitives too.

// One scalar in every element.
struct Literal {
  Scalar value;
};

// An i64 computed from each element's index.
struct Iota {
  Affine index;
};

// Element-wise. Every operand has the result's shape.
struct Map {
  ScalarOp op;
  // Of a cast to a half: whether a kernel must round even if it goes on computing in float.
  bool rounds = true;
};

// Its i64 operand, whose elements must be from `low` to `high`. One that is not fails the Run, and
// stands as `low` until then.
struct Check {
  Size low, high;
  std::string what;  // The message's name for an element.
};

// Elements of a buffer. The address counts elements, not bytes.
struct Access {
  int buffer = kAbsent;
  Affine address;
};

// One index of a gather: the load's operand in the same position, counted from the end if negative.
struct Lookup {
  Size stride;
  Size extent;
};

// Reads nothing, and gives zero, where a bound does not hold.
struct Load {
  Access access;
  std::vector<Bound> bounds;
  std::vector<Lookup> lookups;
  // The node to name when an index is out of range.
  std::string blame;
};

// Operand 0 where all bounds hold, and operand 1 elsewhere.
struct Choose {
  std::vector<Bound> bounds;
};

// Combines its operand over all the reduced axes.
struct Reduction {
  ScalarOp op;
};

// Only loads, and casts for stores, have a type that is not an arithmetic_type().
struct Instruction {
  std::variant<Load, Literal, Iota, Choose, Map, Check, Reduction> action;
  std::vector<int> operands;
  DType type;
  // Whether the result is the same all along the reduced axes.
  bool per_row = true;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&action);
  }
};

std::span<const Bound> bounds_of(const Instruction& instruction);

using Body = std::vector<Instruction>;

// Each gives the index of the result, which is in its arithmetic type unless a cast asks otherwise.
int append(Body& body, Instruction instruction);
int append_cast(Body& body, int from, DType type);
int append_load(Body& body, Load load, DType type, std::vector<int> indices = {});
// For a value of `type`. Halves are rounded only by a cast, and narrow integers wrap.
int append_map(Body& body, const Map& map, std::vector<int> operands, DType type);
int append_reduction(Body& body, ScalarOp op, int operand, DType type);

}  // namespace strobe::ir

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace strobe::ir {

class Tape;

// What each slot of a tape holds in one Run.
using TapeValues = std::span<const int64_t>;

// An integer that may differ between the Runs of one plan. It has the value seen while planning
// and, if variable, a slot on the plan's tape, which must outlive it. Arithmetic extends the tape.
// A comparison answers from the value seen and records a guard, so that the plan is reused only
// where the answer is the same.
class Size {
 public:
  Size(int64_t value = 0) : sample_(value) {}  // NOLINT(google-explicit-constructor)

  bool is_static() const { return tape_ == nullptr; }
  // Whether it is this constant in every Run. Records nothing.
  bool is(int64_t value) const { return is_static() && sample_ == value; }
  // The value seen while planning. Records nothing, so it may steer speed but never results.
  int64_t sample() const { return sample_; }
  // The value, with a guard that it stays so.
  int64_t pin() const;
  // A number that divides it in every Run, or 0 if it is 0. Records nothing.
  int64_t known_factor() const;
  // Where TapeValues has it, or -1 if it is static.
  int slot() const { return slot_; }
  int64_t in(TapeValues values) const { return is_static() ? sample_ : values[slot_]; }

  // Whether both are the same expression. Records nothing.
  friend bool same(Size a, Size b) { return a.slot_ == b.slot_ && a.sample_ == b.sample_; }

  friend Size operator+(Size a, Size b);
  friend Size operator*(Size a, Size b);
  friend Size floor_div(Size a, Size b);
  friend Size larger(Size a, Size b);
  friend bool operator==(Size a, Size b);
  friend bool operator<(Size a, Size b);
  friend std::string format_as(Size size);

 private:
  friend class Tape;
  Size(int64_t sample, int slot, Tape* tape) : sample_(sample), slot_(slot), tape_(tape) {}

  int64_t sample_;
  int slot_ = -1;
  Tape* tape_ = nullptr;
};

inline Size operator-(Size a) { return a * -1; }
inline Size operator-(Size a, Size b) { return same(a, b) ? 0 : a + -b; }
inline Size ceil_div(Size a, Size positive) { return floor_div(a + (positive - 1), positive); }
inline Size smaller(Size a, Size b) {
  if (same(a, b)) return a;
  const Size sum = a + b;
  return sum - larger(a, b);
}
inline bool operator>(Size a, Size b) { return b < a; }
inline bool operator<=(Size a, Size b) { return !(b < a); }
inline bool operator>=(Size a, Size b) { return !(a < b); }

// Equality for optimisations, where "no" is always safe. It guards only a "yes", and never ties a
// variable to a constant that it happens to equal.
bool alike(Size a, Size b);

// One integer that a Run brings: an input's rank, extent, or element that gives a shape.
struct Fact {
  enum class Kind : uint8_t { Rank, Extent, Element };
  Kind kind;
  int input;
  int64_t position;

  auto operator<=>(const Fact&) const = default;
};

// The integer program of one plan: facts, arithmetic and guards, in the order they arose.
// One thread extends it while planning; afterwards any number may evaluate it.
class Tape {
 public:
  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  Size variable(Fact fact, int64_t sample);
  // From now on, arithmetic on its sizes or comparing them throws: other threads may be reading.
  void seal();

  // Fills `values` for a Run. False if a guard fails or the arithmetic overflows.
  bool evaluate(const std::function<int64_t(Fact)>& read, std::vector<int64_t>& values) const;

  // How many inputs must be brought to the host to evaluate it.
  int64_t inputs_read() const;
  // The values of the Run that it was made for.
  std::vector<int64_t> samples() const;

  std::string print() const;

 private:
  enum class Op : uint8_t { Fact, Add, Mul, Div, Max, Equal, Less };

  // A guard's `sample` is the answer that it must keep giving.
  struct Entry {
    Op op;
    Size a, b;
    int64_t sample;
    Fact fact;
    int64_t factor = 1;  // Size::known_factor.
  };

  // A product in normal form, so that the order of multiplying does not matter.
  struct Product {
    int64_t constant = 1;
    std::vector<Size> variables;
  };

  static bool compute(Op op, int64_t a, int64_t b, int64_t& result);
  static Size apply(Op op, Size a, Size b);
  static const Entry* definition(Size size, Op op);
  static void factorise(Size size, Product& product);
  static Size multiply(Product product);

  friend class Size;
  friend Size operator+(Size a, Size b);
  friend Size operator*(Size a, Size b);
  friend Size floor_div(Size a, Size b);
  friend Size larger(Size a, Size b);
  friend bool operator==(Size a, Size b);
  friend bool operator<(Size a, Size b);

  std::vector<Entry> entries_;
  std::map<std::tuple<Op, int, int64_t, int, int64_t>, int> slots_;
  bool sealed_ = false;
};

using Shape = std::vector<Size>;

Size element_count(std::span<const Size> shape);
std::vector<int64_t> resolve(std::span<const Size> sizes, TapeValues values);
// "[2, 128]", with the values seen while planning: for messages to users.
struct Described {
  std::span<const Size> shape;
};
std::string format_as(Described described);
// Only a check that fails pays for the text, so the shape must outlive the result.
inline Described describe(const Shape& shape) { return {shape}; }

}  // namespace strobe::ir

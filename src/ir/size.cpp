#include "ir/size.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <set>

#include "base/rounding.h"
#include "base/text.h"
#include "base/transformed.h"

namespace strobe::ir {

int64_t Size::pin() const {
  [[maybe_unused]] const bool holds = *this == sample_;
  return sample_;
}

int64_t Size::known_factor() const { return is_static() ? sample_ : tape_->entries_[slot_].factor; }

std::string format_as(Size size) {
  return size.is_static() ? fmt::format("{}", size.sample_) : fmt::format("s{}", size.slot_);
}

Size operator+(Size a, Size b) {
  if (a.is_static()) std::swap(a, b);
  if (b.is(0)) return a;
  const auto* sum = Tape::definition(a, Tape::Op::Add);
  int64_t constants = 0;  // They may overflow where the whole sum does not.
  if (sum != nullptr && sum->b.is_static() && b.is_static() &&
      Tape::compute(Tape::Op::Add, sum->b.sample_, b.sample_, constants)) {
    return sum->a + constants;
  }
  return Tape::apply(Tape::Op::Add, a, b);
}

Size operator*(Size a, Size b) {
  int64_t result = 0;
  if (a.is_static() && b.is_static() &&
      Tape::compute(Tape::Op::Mul, a.sample_, b.sample_, result)) {
    return result;
  }
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  Tape::Product product;
  Tape::factorise(a, product);
  Tape::factorise(b, product);
  return Tape::multiply(std::move(product));
}

Size floor_div(Size a, Size b) {
  require(b != 0, "a size is divided by zero");
  Tape::Product quotient;
  Tape::Product divisor;
  Tape::factorise(a, quotient);
  Tape::factorise(b, divisor);
  bool exact = divisor.constant > 0 && quotient.constant % divisor.constant == 0;
  for (const Size factor : divisor.variables) {
    const auto found =
        std::ranges::find_if(quotient.variables, [&](Size other) { return same(factor, other); });
    exact = exact && found != quotient.variables.end();
    if (exact) quotient.variables.erase(found);
  }
  if (!exact) return Tape::apply(Tape::Op::Div, a, b);
  quotient.constant /= divisor.constant;
  return Tape::multiply(std::move(quotient));
}

Size larger(Size a, Size b) { return same(a, b) ? a : Tape::apply(Tape::Op::Max, a, b); }

bool operator==(Size a, Size b) {
  if (a.is_static() && b.is_static()) return a.sample_ == b.sample_;
  return same(a, b) || Tape::apply(Tape::Op::Equal, a, b).sample() != 0;
}

bool operator<(Size a, Size b) {
  if (a.is_static() && b.is_static()) return a.sample_ < b.sample_;
  return !same(a, b) && Tape::apply(Tape::Op::Less, a, b).sample() != 0;
}

bool alike(Size a, Size b) {
  return a.sample() == b.sample() && a.is_static() == b.is_static() && a == b;
}

Size Tape::variable(Fact fact, int64_t sample) {
  entries_.push_back({.op = Op::Fact, .sample = sample, .fact = fact});
  return {sample, static_cast<int>(entries_.size()) - 1, this};
}

void Tape::seal() {
  sealed_ = true;
  slots_.clear();
}

bool Tape::compute(Op op, int64_t a, int64_t b, int64_t& result) {
  switch (op) {
    case Op::Add: return !__builtin_add_overflow(a, b, &result);
    case Op::Mul: return !__builtin_mul_overflow(a, b, &result);
    case Op::Div:
      if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return false;
      result = strobe::floor_div(a, b);
      break;
    case Op::Max: result = std::max(a, b); break;
    case Op::Equal: result = a == b ? 1 : 0; break;
    case Op::Less: result = a < b ? 1 : 0; break;
    case Op::Fact: return false;
  }
  return true;
}

Size Tape::apply(Op op, Size a, Size b) {
  int64_t sample = 0;
  require(compute(op, a.sample_, b.sample_, sample),
          "a size computed from {} and {} overflows 64 bits; use smaller inputs", a.sample_,
          b.sample_);
  Tape* tape = a.is_static() ? b.tape_ : a.tape_;
  if (tape == nullptr) return sample;
  require(!tape->sealed_, "internal error: a finished plan's tape is extended");
  const auto [found, is_new] = tape->slots_.try_emplace(
      {op, a.slot_, a.sample_, b.slot_, b.sample_}, static_cast<int>(tape->entries_.size()));
  if (is_new) {
    Entry entry{.op = op, .a = a, .b = b, .sample = sample};
    if (op == Op::Mul && b.is_static()) entry.factor = b.sample_;
    // std::gcd takes magnitudes, which the least integer lacks.
    const auto magnitude = [](Size size) {
      const auto factor = static_cast<uint64_t>(size.known_factor());
      return size.known_factor() < 0 ? -factor : factor;
    };
    if (op == Op::Add) entry.factor = static_cast<int64_t>(std::gcd(magnitude(a), magnitude(b)));
    tape->entries_.push_back(entry);
  }
  return {sample, found->second, tape};
}

const Tape::Entry* Tape::definition(Size size, Op op) {
  if (size.is_static()) return nullptr;
  const Entry& entry = size.tape_->entries_[size.slot_];
  return entry.op == op ? &entry : nullptr;
}

void Tape::factorise(Size size, Product& product) {
  // Only 0, 1 and -1 can be squared without end, but each time would double the factors.
  constexpr size_t kMaxFactors = 64;
  const Entry* entry = definition(size, Op::Mul);
  if (size.is_static()) {
    product.constant = apply(Op::Mul, product.constant, size).sample_;
  } else if (entry != nullptr && product.variables.size() < kMaxFactors) {
    factorise(entry->a, product);
    factorise(entry->b, product);
  } else {
    product.variables.push_back(size);
  }
}

Size Tape::multiply(Product product) {
  if (product.constant == 0) return 0;
  std::ranges::sort(product.variables, {}, &Size::slot_);
  if (product.constant != 1) product.variables.emplace_back(product.constant);
  Size result = 1;
  for (const Size factor : product.variables) {
    result = result.is(1) ? factor : apply(Op::Mul, result, factor);
  }
  return result;
}

bool Tape::evaluate(const std::function<int64_t(Fact)>& read, std::vector<int64_t>& values) const {
  values.resize(entries_.size());
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const Entry& entry = entries_[slot];
    if (entry.op == Op::Fact) {
      values[slot] = read(entry.fact);
      continue;
    }
    if (!compute(entry.op, entry.a.in(values), entry.b.in(values), values[slot])) return false;
    if (entry.op >= Op::Equal && values[slot] != entry.sample) return false;
  }
  return true;
}

int64_t Tape::inputs_read() const {
  std::set<int> inputs;
  for (const Entry& entry : entries_) {
    if (entry.op == Op::Fact && entry.fact.kind == Fact::Kind::Element)
      inputs.insert(entry.fact.input);
  }
  return std::ssize(inputs);
}

std::vector<int64_t> Tape::samples() const { return transformed(entries_, &Entry::sample); }

std::string Tape::print() const {
  constexpr std::array kSigns{"", "+", "*", "/", "max", "==", "<"};
  std::string text;
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const Entry& entry = entries_[slot];
    const char* sign = kSigns[static_cast<size_t>(entry.op)];
    if (entry.op == Op::Fact) {
      const auto [kind, input, position] = entry.fact;
      const char* part = kind == Fact::Kind::Extent ? "extent" : "element";
      text += kind == Fact::Kind::Rank
                  ? fmt::format("s{} = rank of input {}\n", slot, input)
                  : fmt::format("s{} = {} {} of input {}\n", slot, part, position, input);
    } else if (entry.op >= Op::Equal) {
      text += fmt::format("guard {}{} {} {}\n", entry.sample != 0 ? "" : "not ", entry.a, sign,
                          entry.b);
    } else {
      text += fmt::format("s{} = {} {} {}\n", slot, entry.a, sign, entry.b);
    }
  }
  return text;
}

Size element_count(std::span<const Size> shape) {
  if (std::ranges::any_of(shape, [](Size extent) { return extent.is(0); })) return 0;
  Size count = 1;
  for (const Size extent : shape) count = count * extent;
  return count;
}

std::vector<int64_t> resolve(std::span<const Size> sizes, TapeValues values) {
  return transformed(sizes, [&](Size size) { return size.in(values); });
}

std::string format_as(Described described) {
  return "[" + join(described.shape, ", ", &Size::sample) + "]";
}

}  // namespace strobe::ir

#include "ir/size_evaluator.h"

#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/transformed.h"
#include "ir/limits.h"
#include "ir/movement.h"

namespace strobe::ir {
namespace {

Size truth(bool condition) { return condition ? 1 : 0; }

Size truncating_div(Size a, Size b) {
  if (b == 0) return 0;
  return (a < 0) != (b < 0) ? -floor_div(-a, b) : floor_div(a, b);
}

Size evaluate(ScalarOp op, const std::vector<Size>& x) {
  switch (op) {
    case ScalarOp::Cast: return x[0];
    case ScalarOp::Neg: return -x[0];
    case ScalarOp::Abs: return x[0] < 0 ? -x[0] : x[0];
    case ScalarOp::Add: return x[0] + x[1];
    case ScalarOp::Sub: return x[0] - x[1];
    case ScalarOp::Mul: return x[0] * x[1];
    case ScalarOp::Div: return truncating_div(x[0], x[1]);
    case ScalarOp::Rem: return x[1] == 0 ? 0 : x[0] - truncating_div(x[0], x[1]) * x[1];
    case ScalarOp::Min: return x[1] < x[0] ? x[1] : x[0];
    case ScalarOp::Max: return x[0] < x[1] ? x[1] : x[0];
    case ScalarOp::Equal: return truth(x[0] == x[1]);
    case ScalarOp::Less: return truth(x[0] < x[1]);
    case ScalarOp::LessEqual: return truth(x[0] <= x[1]);
    case ScalarOp::Select: return x[0] != 0 ? x[1] : x[2];
    default: fail("internal error: {} has no meaning for sizes", op);
  }
}

// The value as an element of `type` would hold it.
Size wrap(Size size, DType type) {
  if (type == DType::Bool) return truth(size != 0);
  if (type == DType::I64) return size;
  if (size >= lowest(type).integer && size <= highest(type).integer) return size;
  std::array<std::byte, sizeof(int64_t)> element{};
  write_scalar(type, {.integer = size.pin()}, element.data());
  return read_scalar(type, element.data()).integer;
}

// The index of a row-major position, as a map of constants.
IndexMap unravel(int64_t position, const Shape& shape) {
  IndexMap index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis].offset = position % shape[axis].sample();
    position /= shape[axis].sample();
  }
  return index;
}

// The row-major position of an index, or kAbsent if it is outside.
int64_t ravel(const IndexMap& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t i = index[axis].offset.pin();
    if (i < 0 || i >= shape[axis].sample()) return kAbsent;
    position = position * shape[axis].sample() + i;
  }
  return position;
}

Tensor before_widening(Tensor floats) {
  if (!floats.value().is_map(ScalarOp::Cast)) return floats;
  const Tensor source = floats.operand(0);
  const bool is_exact =
      is_float(source.type()) && bit_width(source.type()) < bit_width(floats.type());
  return is_exact ? source : floats;
}

}  // namespace

const std::vector<Size>& SizeEvaluator::elements(Tensor tensor) {
  const Graph& graph = tensor.builder().graph();
  std::set<ValueId> missing;
  for (std::vector pending{tensor.id()}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (known_.contains(id) || !missing.insert(id).second) continue;
    pending.insert(pending.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  for (const ValueId id : missing) charge(graph[id].shape);
  for (const ValueId id : missing) known_[id] = compute(graph, graph[id]);
  return known_.at(tensor.id());
}

std::vector<double> SizeEvaluator::reals(Tensor tensor) {
  if (!is_float(tensor.type()))
    return transformed(elements(tensor), [](Size size) { return static_cast<double>(size.pin()); });
  const Value& value = before_widening(tensor).value();
  charge(value.shape);
  std::vector<double> result(element_count(value.shape).pin());
  const Block bytes = value.as<Constant>() ? value.as<Constant>()->weight->bytes() : nullptr;
  for (int64_t at = 0; at < std::ssize(result); ++at) {
    if (const auto* input = value.as<Input>()) {
      result[at] = std::bit_cast<double>(facts_({Fact::Kind::Element, input->index, at}).pin());
    } else if (const auto* literal = value.as<Literal>()) {
      result[at] = literal->value.real;
    } else {
      require(bytes != nullptr, "internal error: a size is computed from floats");
      result[at] = read_scalar(value.type, bytes.get(), at).real;
    }
  }
  return result;
}

std::optional<Size> SizeEvaluator::whole_number(Tensor tensor) {
  constexpr int kFractionBits = 52;
  constexpr int64_t kBinade = int64_t{1} << kFractionBits;
  if (element_count(tensor.shape()) != 1) return std::nullopt;
  if (!is_float(tensor.type())) return elements(tensor)[0];
  const auto is_whole = [](double x) { return x == std::floor(x) && std::abs(x) < kBinade; };
  if (const auto* input = before_widening(tensor).value().as<Input>()) {
    // From one power of two to the next, a double is linear in its bits.
    const Size bits = facts_({Fact::Kind::Element, input->index, 0});
    if (const auto seen = std::bit_cast<double>(bits.sample()); is_whole(seen) && seen >= 1) {
      const int exponent = std::ilogb(seen);
      const int64_t unit = kBinade >> exponent;
      const auto first = std::bit_cast<int64_t>(std::ldexp(1.0, exponent));
      if (bits >= first && bits < first + kBinade) {
        const Size units = floor_div(bits - first, unit);
        if (units * unit + first == bits) return units + (int64_t{1} << exponent);
      }
    }
  }
  const double value = reals(tensor)[0];
  if (!is_whole(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

void SizeEvaluator::charge(const Shape& shape) {
  evaluated_ += element_count(shape).sample();
  require(evaluated_ <= kMaxEvaluated,
          "shapes are computed from more than {} integers, with a tensor of shape {}; compute them "
          "from smaller tensors",
          kMaxEvaluated, describe(shape));
}

std::vector<Size> SizeEvaluator::compute(const Graph& graph, const Value& value) const {
  require(!is_float(value.type), "internal error: a size is computed from floats");
  for (const Size extent : value.shape) extent.pin();
  const auto operand = [&](size_t which, int64_t position) {
    return known_.at(value.operands[which])[position];
  };
  const auto source_shape = [&]() -> const Shape& { return graph[value.operands[0]].shape; };
  const Block bytes =
      value.as<Constant>() != nullptr ? value.as<Constant>()->weight->bytes() : nullptr;

  std::vector<Size> result(element_count(value.shape).sample());
  for (int64_t at = 0; at < std::ssize(result); ++at) {
    const IndexMap index = unravel(at, value.shape);
    result[at] = std::visit(
        Overloaded{
            [&](const Input& input) { return facts_({Fact::Kind::Element, input.index, at}); },
            [&](const Constant&) -> Size {
              return read_scalar(value.type, bytes.get(), at).integer;
            },
            [&](const Literal& literal) -> Size { return literal.value.integer; },
            [&](const Iota& iota) { return compose(iota.index, index).offset; },
            [&](const Merge&) { return operand(0, at); },
            [&](const View& view) {
              const int64_t from = ravel(compose(view.map, index), source_shape());
              return from == kAbsent ? operand(1, at) : operand(0, from);
            },
            [&](const Map& map) {
              std::vector<Size> operands(value.operands.size());
              for (size_t i = 0; i < operands.size(); ++i) operands[i] = operand(i, at);
              return wrap(evaluate(map.op, operands), value.type);
            },
            [&](const Gather& gather) {
              IndexMap from = compose(gather.map, index);
              for (size_t k = 0; k < gather.axes.size(); ++k) {
                const int64_t i = operand(1 + k, at).pin();
                const int64_t extent = source_shape()[gather.axes[k]].sample();
                if (i < -extent || i >= extent) throw Error(index_out_of_range(i, extent));
                from[gather.axes[k]].offset = i < 0 ? i + extent : i;
              }
              return operand(0, ravel(from, source_shape()));
            },
            [](const auto&) -> Size { fail("internal error: a size needs the device"); },
        },
        value.primitive);
  }
  return result;
}

}  // namespace strobe::ir

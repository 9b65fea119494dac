#include "ir/index_analysis.h"

#include <algorithm>

namespace strobe::ir {
namespace {

// A graph may reach a value by exponentially many paths. An index grid of four axes takes 100.
constexpr int kMaxVisits = 512;
// Larger numbers are no indices, and their products could overflow.
constexpr int64_t kMaxCoefficient = int64_t{1} << 30;

Affine times(const Affine& affine, Size factor) {
  return compose(Affine::of_axis(0, factor), {affine});
}

bool is_constant(const Affine& affine) { return same(affine, Affine{affine.offset}); }

std::optional<bool> is_within(const Affine& index, Size low, Size high, const Shape& space) {
  const std::optional<bool> above = decide(times(index, -1) + Affine{low}, space);
  const std::optional<bool> below = decide(index + Affine{-high}, space);
  if (above == false || below == false) return false;
  return above && below ? std::optional(true) : std::nullopt;
}

std::optional<Element> through_view(const Graph& graph, const Value& value, const IndexMap& index,
                                    const Shape& space) {
  const View& view = *value.as<View>();
  Element source{value.operands[0], compose(view.map, index)};
  for (const int axis : view.checked) {
    const std::optional<bool> inside =
        is_within(source.index[axis], 0, graph[source.value].shape[axis] - 1, space);
    if (!inside) return std::nullopt;
    if (!*inside) return Element{value.operands[1], index};
  }
  return source;
}

// Only where it joins no two axes that are longer than 1.
std::optional<Element> through_merge(const Graph& graph, const Value& value,
                                     const IndexMap& index) {
  Element source{value.operands[0], {}};
  for (size_t run = 0; run < index.size(); ++run) {
    int long_axes = 0;
    for (int i = 0; i < value.as<Merge>()->counts[run]; ++i) {
      const bool is_long = !graph[source.value].shape[source.index.size()].is(1);
      source.index.push_back(is_long ? index[run] : Affine{});
      if (is_long && ++long_axes > 1) return std::nullopt;
    }
  }
  return source;
}

class AffineSearch {
 public:
  AffineSearch(const Graph& graph, const Shape& space) : graph_(graph), space_(space) {}

  std::optional<Affine> affine(const Element& given) {
    const Element element = behind_movement(graph_, given, space_);
    if (graph_[element.value].type != DType::I64 || ++visits_ > kMaxVisits) return std::nullopt;
    std::optional<Affine> result = compute(graph_[element.value], element.index);
    const auto is_small = [](Size size) {
      return size.sample() >= -kMaxCoefficient && size.sample() <= kMaxCoefficient;
    };
    if (!result || !is_small(result->offset) || !std::ranges::all_of(result->strides, is_small))
      return std::nullopt;
    return result;
  }

  std::optional<Affine> comparison(const Element& given) {
    const auto [id, index] = behind_movement(graph_, given, space_);
    const Value& value = graph_[id];
    const bool is_strict = value.is_map(ScalarOp::Less);
    if (!is_strict && !value.is_map(ScalarOp::LessEqual)) return std::nullopt;
    const std::optional<Affine> a = affine({value.operands[0], index});
    const std::optional<Affine> b = a ? affine({value.operands[1], index}) : a;
    if (!a || !b) return std::nullopt;
    return *a + times(*b, -1) + Affine{is_strict ? 1 : 0};
  }

 private:
  std::optional<Affine> compute(const Value& value, const IndexMap& index) {
    const auto operand = [&](int position) { return affine({value.operands[position], index}); };
    if (const auto* literal = value.as<Literal>()) return Affine{literal->value.integer};
    if (const auto* iota = value.as<Iota>()) return compose(iota->index, index);
    if (const auto* check = value.as<Check>()) {
      const std::optional<Affine> x = operand(0);
      return x && is_within(*x, check->low, check->high, space_) == true ? x : std::nullopt;
    }
    if (value.is_map(ScalarOp::Select)) {
      const std::optional<Affine> test = comparison({value.operands[0], index});
      const std::optional<bool> holds = test ? decide(*test, space_) : std::nullopt;
      return holds ? operand(*holds ? 1 : 2) : std::nullopt;
    }
    if (!value.as<Map>() || value.operands.size() != 2) return std::nullopt;
    const std::optional<Affine> a = operand(0);
    const std::optional<Affine> b = a ? operand(1) : a;
    if (!a || !b) return std::nullopt;
    if (value.is_map(ScalarOp::Add)) return *a + *b;
    if (value.is_map(ScalarOp::Sub)) return *a + times(*b, -1);
    if (value.is_map(ScalarOp::Mul) && is_constant(*a)) return times(*b, a->offset);
    if (value.is_map(ScalarOp::Mul) && is_constant(*b)) return times(*a, b->offset);
    return std::nullopt;
  }

  const Graph& graph_;
  const Shape& space_;
  int visits_ = 0;
};

}  // namespace

Element behind_movement(const Graph& graph, Element element, const Shape& space) {
  for (;;) {
    const Value& value = graph[element.value];
    std::optional<Element> source;
    if (value.as<View>()) source = through_view(graph, value, element.index, space);
    if (value.as<Merge>()) source = through_merge(graph, value, element.index);
    if (!source) return element;
    element = std::move(*source);
  }
}

bool counts_up(const Graph& graph, ValueId id) {
  const Shape& shape = graph[id].shape;
  const std::optional<Affine> found = AffineSearch(graph, shape).affine({id, identity_map(shape)});
  if (!found || !found->offset.is(0)) return false;
  const Affine wanted = row_major_address(shape);
  return std::ranges::all_of(axis_range(0, graph[id].rank()), [&](int axis) {
    return shape[axis].is(1) || alike(found->stride(axis), wanted.stride(axis));
  });
}

std::optional<Affine> comparison_of(const Graph& graph, const Element& element,
                                    const Shape& space) {
  return AffineSearch(graph, space).comparison(element);
}

std::optional<bool> decide(const Affine& expression, const Shape& space) {
  Size low = expression.offset;
  Size high = low;
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if (!expression.uses(axis)) continue;
    Size& end = expression.stride(axis) < 0 ? low : high;
    end = end + expression.stride(axis) * (space[axis] - 1);
  }
  // Only an answer is guarded.
  if (high.sample() <= 0) return high <= 0;
  return low.sample() > 0 ? std::optional(low <= 0) : std::nullopt;
}

}  // namespace strobe::ir

// A mask is followed back through its maps, whatever they are, to the comparisons of a row with a
// key and to triangular constants. It is then built twice: as it is up to that diagonal, and as it
// is beyond. If neither differs from row to row, those two rows are all of it, exactly.

#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "base/text.h"
#include "ir/arithmetic.h"
#include "ir/index_analysis.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"
#include "plan/plan.h"

namespace strobe::plan {
namespace {

using ir::Element;
using ir::Tensor;

// How many maps back a mask is followed. Those of Transformers have up to 10.
constexpr int kMaxMaskDepth = 24;

// One value wherever key - row <= diagonal, and another beyond.
struct Triangle {
  Size diagonal;
  Scalar inside, beyond;
};

// In the constant's own rows and columns, which are its last two axes and all that it has.
std::optional<Triangle> triangle_in(const ir::Weight& weight) {
  const int64_t columns = weight.dims().back();
  const int64_t rows = weight.elements() / columns;
  const int64_t size = byte_size(weight.type());
  const Block bytes = weight.bytes();
  const auto at = [&](int64_t row, int64_t column) {
    return bytes.get() + (row * columns + column) * size;
  };
  for (int64_t row = 1; row < rows; ++row) {
    if (std::memcmp(at(row, 1), at(row - 1, 0), (columns - 1) * size) != 0) return std::nullopt;
  }
  const auto on = [&](int64_t diagonal) {
    return diagonal < 0 ? at(-diagonal, 0) : at(0, diagonal);
  };
  std::vector<int64_t> steps;
  for (int64_t diagonal = 1 - rows; diagonal < columns - 1; ++diagonal) {
    if (std::memcmp(on(diagonal), on(diagonal + 1), size) != 0) steps.push_back(diagonal);
  }
  if (steps.size() != 1) return std::nullopt;
  return Triangle{steps[0], read_scalar(weight.type(), on(1 - rows)),
                  read_scalar(weight.type(), on(columns - 1))};
}

bool is_uniform(const ir::Weight& weight) {
  const Block bytes = weight.bytes();
  const int64_t size = byte_size(weight.type());
  return std::memcmp(bytes.get(), bytes.get() + size, weight.byte_count() - size) == 0;
}

// Builds masks with extent 1 on each axis of the scores along which they repeat. Equal parts are
// built once, so layers share them.
class MaskBuilder {
 public:
  enum class Side : uint8_t { Both, Inside, Beyond };

  // With both sides, it notes the first diagonal that it meets. One side is of that diagonal.
  Tensor build(Tensor mask, const Shape& scores, Side side) {
    builder_ = &mask.builder();
    scores_ = scores;
    side_ = side;
    if (side == Side::Both) diagonal_.reset();
    visited_.clear();
    const ir::Origins origins = builder_->origins();
    const Tensor result = build({mask.id(), identity_map(mask.shape())}, 0);
    builder_->set_origins(origins);
    return result;
  }

  std::optional<Size> diagonal() const { return diagonal_; }

  Tensor once(const std::string& key, const auto& make) {
    const auto found = built_.find(key);
    return found != built_.end() ? found->second : built_.emplace(key, make()).first->second;
  }

 private:
  int row_axis() const { return static_cast<int>(scores_.size()) - 2; }

  Tensor build(const Element& given, int depth) {
    const ir::Graph& graph = builder_->graph();
    const Element element = behind_movement(graph, given, scores_);
    const std::string key = fmt::format("%{} at {}", element.value, join(element.index));
    if (const auto found = visited_.find(key); found != visited_.end()) return found->second;
    const ir::Value& value = graph[element.value];
    std::optional<Tensor> result;
    if (const std::optional<Scalar> number = number_at(element)) {
      result =
          once(fmt::format("{} {} {} {}", value.type, scores_.size(),
                           std::bit_cast<uint64_t>(number->real), number->integer),
               [&] { return builder_->literal(value.type, *number, Shape(scores_.size(), 1)); });
    } else if (value.as<ir::Map>() && depth < kMaxMaskDepth) {
      result = build_map(value, element.index, depth + 1);
    } else {
      Shape shape = scores_;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (!uses(element.index, axis)) shape[axis] = 1;
      }
      builder_->set_origins(graph[given.value].origins);
      result = once(fmt::format("{} over {}", key, join(shape)),
                    [&] { return view({*builder_, element.value}, element.index, shape); });
    }
    return visited_.emplace(key, *result).first->second;
  }

  Tensor build_map(const ir::Value& value, const IndexMap& index, int depth) {
    const ir::Map& map = *value.as<ir::Map>();
    std::string key = fmt::format("{} {} {}", value.type, map.op, map.rounds);
    std::vector<Tensor> operands;
    Shape shape;
    for (const ValueId operand : value.operands) {
      operands.push_back(build({operand, index}, depth));
      if (const auto* known = operands[0].value().as<ir::Literal>();
          known && map.op == ir::ScalarOp::Select)
        return build({value.operands[known->value.integer != 0 ? 1 : 2], index}, depth);
      key += fmt::format(" %{}", operands.back().id());
      shape = broadcast_shape(shape, operands.back().shape());
    }
    return once(key, [&] {
      builder_->set_origins(value.origins);
      for (Tensor& operand : operands) operand = broadcast(operand, shape);
      return builder_->add(map, operands, value.type, shape);
    });
  }

  // If it is the same all over the side being built.
  std::optional<Scalar> number_at(const Element& element) {
    const ir::Value& value = builder_->graph()[element.value];
    if (const auto* literal = value.as<ir::Literal>()) return literal->value;
    const auto truth = [](bool holds) { return Scalar{.integer = holds ? 1 : 0}; };
    if (const std::optional<Affine> test = comparison_of(builder_->graph(), element, scores_)) {
      if (const std::optional<bool> holds = decide(*test, scores_)) return truth(*holds);
      for (const int sign : {1, -1}) {
        if (!same(*test, Affine::of_axis(row_axis(), -sign, test->offset) +
                             Affine::of_axis(row_axis() + 1, sign)))
          continue;
        return on_this_side(
            {sign > 0 ? -test->offset : test->offset - 1, truth(sign > 0), truth(sign < 0)});
      }
    }
    const auto* constant = value.as<ir::Constant>();
    if (constant == nullptr || !uses(element.index, row_axis())) return std::nullopt;
    const ir::Weight& weight = *constant->weight;
    if (is_uniform(weight)) return read_scalar(weight.type(), weight.bytes().get());
    const int row = value.rank() - 2;
    const auto follows = [&](int axis, int own) {
      return same(element.index[axis], Affine::of_axis(own, 1, element.index[axis].offset));
    };
    if (row < 0 || !element_count(std::span(value.shape).first(row)).is(1) ||
        !follows(row, row_axis()) || !follows(row + 1, row_axis() + 1)) {
      return std::nullopt;
    }
    std::optional<Triangle> triangle = triangle_in(weight);
    if (!triangle) return std::nullopt;
    triangle->diagonal =
        triangle->diagonal + element.index[row].offset - element.index[row + 1].offset;
    return on_this_side(*triangle);
  }

  std::optional<Scalar> on_this_side(const Triangle& triangle) {
    if (!diagonal_) diagonal_ = triangle.diagonal;
    if (side_ == Side::Both || !(*diagonal_ == triangle.diagonal)) return std::nullopt;
    return side_ == Side::Inside ? triangle.inside : triangle.beyond;
  }

  std::map<std::string, Tensor> built_;
  // Of the mask being built.
  ir::Builder* builder_ = nullptr;
  Shape scores_;
  Side side_ = Side::Both;
  std::optional<Size> diagonal_;
  std::map<std::string, Tensor> visited_;
};

double literal_or_nan(Tensor x) {
  const auto* literal = x.value().as<ir::Literal>();
  return literal != nullptr ? literal->value.real : std::nan("");
}

Tensor structured(const ir::Value& value, std::vector<Tensor> operands, MaskBuilder& masks) {
  using enum MaskBuilder::Side;
  ir::Attention how = *value.as<ir::Attention>();
  const int row = value.rank() - 2;
  const Tensor given = operands[ir::Attention::Bias];
  const Shape scores = given.shape();
  const auto for_each_key = [&](Tensor bias, Shape shape) {
    shape.back() = scores.back();
    return masks.once(fmt::format("%{} over {}", bias.id(), join(shape)),
                      [&] { return broadcast(bias, shape); });
  };
  Tensor bias = masks.build(given, scores, Both);
  const std::optional<Size> diagonal = masks.diagonal();
  if (diagonal && !how.lowest && !how.highest) {
    const Tensor inside = masks.build(given, scores, Inside);
    const Tensor beyond = masks.build(given, scores, Beyond);
    if (inside.extent(row).is(1) && beyond.extent(row).is(1)) {
      double fill = literal_or_nan(beyond);
      if (std::isinf(fill) && fill < 0) fill = how.hidden.value_or(fill);
      how.highest = diagonal;
      how.counts_beyond = !(fill < ir::kFaintScore &&
                            (std::isinf(fill) || (literal_or_nan(inside) == 0 && *diagonal >= 0)));
      bias = inside;
      if (how.counts_beyond) {
        const Shape shape = broadcast_shape(inside.shape(), beyond.shape());
        const std::vector rows{for_each_key(inside, shape), for_each_key(beyond, shape)};
        bias = masks.once(fmt::format("%{} above %{}", rows[0].id(), rows[1].id()),
                          [&] { return concat(rows, row); });
      }
    }
  }
  // A cache's attention is told from one that decodes by its bias.
  operands[ir::Attention::Bias] = literal_or_nan(bias) == 0 && !how.has_cache
                                      ? bias.builder().number(bias.type(), 0, {0})
                                      : for_each_key(bias, bias.shape());
  return bias.builder().add(how, operands, value.type, value.shape);
}

}  // namespace

void structure_masks(ir::Graph& graph) {
  const auto has_mask = [&](const ir::Value& value) {
    return value.as<ir::Attention>() && !graph[value.operands[ir::Attention::Bias]].is_empty();
  };
  MaskBuilder masks;
  rewrite_where(graph, has_mask, [&](ir::Builder&, ValueId id, const auto& operands) {
    return structured(graph[id], operands, masks);
  });
}

}  // namespace strobe::plan

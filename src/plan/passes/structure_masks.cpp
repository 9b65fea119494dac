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
// A map is built again for each view of it, which could be exponentially many.
constexpr size_t kMaxMaskParts = 96;

// One value wherever key - row <= diagonal, and another beyond. With no diagonal, all is inside.
struct Triangle {
  std::optional<Size> diagonal;
  Scalar inside, beyond;
};

// In the constant's own rows and columns. The rows are all its axes but the last.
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
  if (steps.size() > 1) return std::nullopt;
  return Triangle{steps.empty() ? std::nullopt : std::optional<Size>(steps[0]),
                  read_scalar(weight.type(), on(1 - rows)),
                  read_scalar(weight.type(), on(columns - 1))};
}

Scalar truth(bool holds) { return {.integer = holds ? 1 : 0}; }

// The few maps that turn a truth into a bias, where they are exact.
std::optional<Scalar> evaluate(const ir::Value& value, const std::vector<Tensor>& operands) {
  std::vector<double> x;
  for (const Tensor operand : operands) {
    const std::optional<double> number = operand.value().number();
    if (!number || (!is_float(operand.type()) && operand.type() != DType::Bool))
      return std::nullopt;
    x.push_back(*number);
  }
  using enum ir::ScalarOp;
  if (value.is_map(Equal)) return truth(x[0] == x[1]);
  if (value.type == DType::Bool && value.is_map(Cast)) return truth(x[0] != 0);
  if (value.type == DType::Bool && value.is_map(Min)) return truth(x[0] != 0 && x[1] != 0);
  if (value.type == DType::F32 && value.is_map(Cast)) return Scalar{static_cast<float>(x[0])};
  if (value.type == DType::F32 && value.is_map(Mul))
    return Scalar{static_cast<float>(x[0]) * static_cast<float>(x[1])};
  return std::nullopt;
}

// Builds masks with extent 1 on each axis of the scores along which they repeat. Equal parts are
// built once, so layers share them.
class MaskBuilder {
 public:
  enum class Side : uint8_t { Both, Inside, Beyond, TwoRows };

  // With both sides as they are, it notes the first diagonal that it meets. The others are of that.
  // Maps that all have the `least` shape become one kernel.
  Tensor build(Tensor mask, const Shape& scores, Side side, const Shape& least = {}) {
    builder_ = &mask.builder();
    scores_ = scores;
    least_ = least;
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
    if (const std::optional<Triangle> triangle = triangle_at(element)) {
      if (!diagonal_) diagonal_ = triangle->diagonal;
      if (!triangle->diagonal || (side_ != Side::Both && diagonal_ == triangle->diagonal))
        return on_this_side(*triangle, value.type);
    }
    if (value.as<ir::Map>() && depth < kMaxMaskDepth && visited_.size() < kMaxMaskParts)
      return visited_.emplace(key, build_map(value, element.index, depth + 1)).first->second;
    Shape shape = scores_;
    // What differs from row to row is then in a branch that neither side takes.
    if (side_ == Side::TwoRows) shape[row_axis()] = 1;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!uses(element.index, axis)) shape[axis] = 1;
    }
    builder_->set_origins(graph[given.value].origins);
    return once(fmt::format("{} over {}", key, join(shape)),
                [&] { return view({*builder_, element.value}, element.index, shape); });
  }

  Tensor literal(Scalar number, DType type) {
    return once(fmt::format("{} {} {} {}", type, scores_.size(),
                            std::bit_cast<uint64_t>(number.real), number.integer),
                [&] { return builder_->literal(type, number, Shape(scores_.size(), 1)); });
  }

  Tensor on_this_side(const Triangle& triangle, DType type) {
    const Tensor inside = literal(triangle.inside, type);
    if (!triangle.diagonal || side_ == Side::Inside) return inside;
    const Tensor beyond = literal(triangle.beyond, type);
    if (side_ == Side::Beyond) return beyond;
    return once(fmt::format("%{} above %{}", inside.id(), beyond.id()), [&] {
      return select(less(indices_along(*builder_, 2, row_axis(), row_axis() + 2), 1), inside,
                    beyond);
    });
  }

  Tensor build_map(const ir::Value& value, const IndexMap& index, int depth) {
    const ir::Map& map = *value.as<ir::Map>();
    std::string key = fmt::format("{} {} {} [{}]", value.type, map.op, map.rounds, join(least_));
    std::vector<Tensor> operands;
    Shape shape = least_;
    for (const ValueId operand : value.operands) {
      operands.push_back(build({operand, index}, depth));
      if (const auto* known = operands[0].value().as<ir::Literal>();
          known && map.op == ir::ScalarOp::Select)
        return build({value.operands[known->value.integer != 0 ? 1 : 2], index}, depth);
      key += fmt::format(" %{}", operands.back().id());
      shape = broadcast_shape(shape, operands.back().shape());
    }
    if (const std::optional<Scalar> number = evaluate(value, operands))
      return literal(*number, value.type);
    return once(key, [&] {
      builder_->set_origins(value.origins);
      for (Tensor& operand : operands) operand = broadcast(operand, shape);
      return builder_->add(map, operands, value.type, shape);
    });
  }

  std::optional<Triangle> triangle_at(const Element& element) {
    const ir::Value& value = builder_->graph()[element.value];
    if (const auto* number = value.as<ir::Literal>()) return Triangle{.inside = number->value};
    if (const std::optional<Affine> test = comparison_of(builder_->graph(), element, scores_)) {
      if (const std::optional<bool> holds = decide(*test, scores_))
        return Triangle{.inside = truth(*holds)};
      for (const int sign : {1, -1}) {
        if (same(*test, Affine::of_axis(row_axis(), -sign, test->offset) +
                            Affine::of_axis(row_axis() + 1, sign)))
          return Triangle{sign > 0 ? -test->offset : test->offset - 1, truth(sign > 0),
                          truth(sign < 0)};
      }
    }
    const auto* constant = value.as<ir::Constant>();
    if (constant == nullptr || !uses(element.index, row_axis())) return std::nullopt;
    if (!triangles_.contains(constant->weight))
      triangles_[constant->weight] = triangle_in(*constant->weight);
    std::optional<Triangle> triangle = triangles_[constant->weight];
    if (!triangle || !triangle->diagonal) return triangle;
    const int row = value.rank() - 2;
    const auto follows = [&](int axis, int own) {
      return same(element.index[axis], Affine::of_axis(own, 1, element.index[axis].offset));
    };
    if (row < 0 || !element_count(std::span(value.shape).first(row)).is(1) ||
        !follows(row, row_axis()) || !follows(row + 1, row_axis() + 1)) {
      return std::nullopt;
    }
    triangle->diagonal =
        *triangle->diagonal + element.index[row].offset - element.index[row + 1].offset;
    return triangle;
  }

  std::map<std::string, Tensor> built_;
  std::map<ir::WeightPtr, std::optional<Triangle>> triangles_;
  // Of the mask being built.
  ir::Builder* builder_ = nullptr;
  Shape scores_, least_;
  Side side_ = Side::Both;
  std::optional<Size> diagonal_;
  std::map<std::string, Tensor> visited_;
};

Tensor structured(const ir::Value& value, std::vector<Tensor> operands, MaskBuilder& masks) {
  using enum MaskBuilder::Side;
  ir::Attention how = *value.as<ir::Attention>();
  const int row = value.rank() - 2;
  const Tensor given = operands[ir::Attention::Bias];
  const Shape& scores = given.shape();
  Tensor bias = masks.build(given, scores, Both);
  const std::optional<Size> diagonal = masks.diagonal();
  if (diagonal && !how.lowest && !how.highest) {
    const Tensor inside = masks.build(given, scores, Inside);
    const Tensor beyond = masks.build(given, scores, Beyond);
    if (inside.extent(row).is(1) && beyond.extent(row).is(1)) {
      double fill = beyond.value().number().value_or(0);
      if (std::isinf(fill) && fill < 0) fill = how.hidden.value_or(fill);
      const bool is_band = fill < ir::kFaintScore &&
                           (std::isinf(fill) || (inside.value().number() == 0 && *diagonal >= 0));
      // A constant takes no step and no more memory as it is.
      if (is_band ||
          !(bias.value().plain_view() ? bias.operand(0) : bias).value().as<ir::Constant>()) {
        how.highest = diagonal;
        how.counts_beyond = !is_band;
        Shape two_rows = broadcast_shape(inside.shape(), beyond.shape());
        two_rows[row] = 2;
        bias = is_band ? inside : masks.build(given, scores, TwoRows, two_rows);
      }
    }
  }
  Shape shape = bias.shape();
  shape.back() = scores.back();
  if (how.counts_beyond) shape[row] = 2;
  // A cache's attention is told from one that decodes by its bias.
  if (bias.value().number() == 0 && !how.has_cache) shape.back() = 0;
  operands[ir::Attention::Bias] = masks.once(fmt::format("%{} over {}", bias.id(), join(shape)),
                                             [&] { return broadcast(bias, shape); });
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

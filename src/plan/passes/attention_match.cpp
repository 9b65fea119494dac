#include "plan/passes/attention_match.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "plan/placement/layout.h"

namespace strobe::plan {
namespace {

using ir::ScalarOp;

// These bound the search, which tries both sides of each sum.
constexpr size_t kMaxScoreTerms = 5;
constexpr size_t kMaxInnerValues = 48;
// So that the product of all of an attention's scales is a normal float.
constexpr double kLargestScale = 0x1p24;

bool is_attention_type(DType type) {
  return is_float(type) && !is_float8(type) && type != DType::F64;
}

int64_t split_axes(const Shape& shape) {
  return std::ranges::count_if(shape, [](Size extent) { return !extent.is(1); });
}

// Walks from the weights back to the matmul of queries and keys. It is copied to try a branch.
class AttentionWalk {
 public:
  AttentionWalk(const ir::Graph& graph, const ir::Value& mix) : graph_(&graph), type_(mix.type) {
    match_.shape = graph[mix.operands[0]].shape;
  }

  std::optional<AttentionMatch> from_weights(ValueId id) {
    id = enter_softmax(skip_nan_guard(skip_regrouping(id)));
    return id != kAbsent ? from_scores(id) : std::nullopt;
  }

 private:
  const ir::Value& at(ValueId id) const { return (*graph_)[id]; }
  std::optional<double> literal(ValueId id) const { return at(id).number(); }
  const ir::Value& take(ValueId id) {
    match_.inner.push_back(id);
    return at(id);
  }

  ValueId skip_casts(ValueId id) {
    while (is_idle_cast(*graph_, at(id), type_)) id = take(id).operands[0];
    return id;
  }

  // Whether it is a reshape that leaves each matrix as it is.
  bool regroups(const ir::Value& value) const {
    const ir::View* view = value.plain_view();
    if (view == nullptr && !value.as<ir::Merge>()) return false;
    const Shape& source = at(value.operands[0]).shape;
    if (source.size() < 2 || value.rank() < 2 ||
        !std::equal(source.end() - 2, source.end(), value.shape.end() - 2, ir::alike)) {
      return false;
    }
    return view == nullptr || (alike(element_count(source), element_count(value.shape)) &&
                               is_dense(compose(row_major_address(source), view->map), value.shape,
                                        row_major(value.rank())));
  }

  ValueId skip_regrouping(ValueId id) {
    for (id = skip_casts(id); regroups(at(id));) {
      id = skip_casts(take(id).operands[0]);
      if (split_axes(at(id).shape) > split_axes(match_.shape)) match_.shape = at(id).shape;
    }
    return id;
  }

  // What the value repeats along each row.
  ValueId enter_repeat(ValueId id) {
    const ir::Value& value = take(skip_casts(id));
    if (value.plain_view() == nullptr) return kAbsent;
    Shape column = value.shape;
    column.back() = 1;
    return is_identity(value.plain_view()->map, at(value.operands[0]).shape, column)
               ? skip_casts(value.operands[0])
               : kAbsent;
  }

  bool reduces_rows_by(ValueId id, ScalarOp op, ValueId source) {
    if (id == kAbsent) return false;
    const ir::Value& value = take(skip_casts(id));
    const auto* reduce = value.as<ir::Reduce>();
    return reduce != nullptr && reduce->op == op && reduce->axes == std::vector{value.rank() - 1} &&
           skip_casts(value.operands[0]) == source;
  }

  // The x of select(x != x, 0, x), with which PyTorch guards its softmax.
  ValueId skip_nan_guard(ValueId id) {
    const ir::Value& guard = at(id);
    if (!guard.is_map(ScalarOp::Select) || literal(guard.operands[1]) != 0) return id;
    const ValueId x = guard.operands[2];
    const ir::Value& negation = at(guard.operands[0]);
    if (!negation.is_map(ScalarOp::Equal)) return id;
    const ir::Value& test = at(negation.operands[0]);
    const auto* zero = at(negation.operands[1]).as<ir::Literal>();
    if (!test.is_map(ScalarOp::Equal) || test.operands != std::vector{x, x} || !zero ||
        zero->value.integer != 0)
      return id;
    match_.inner.insert(match_.inner.end(), {id, guard.operands[0], negation.operands[0]});
    match_.nan_rows = ir::Attention::NanRows::Zeroed;
    return skip_regrouping(x);
  }

  // The x of e / sum(e) or e * (1 / sum(e)), where e is exp(x - max(x)).
  ValueId enter_softmax(ValueId id) {
    const ir::Value& weights = take(id);
    const bool multiplies = weights.is_map(ScalarOp::Mul);
    if (!multiplies && !weights.is_map(ScalarOp::Div)) return kAbsent;
    ValueId total = enter_repeat(weights.operands[1]);
    if (multiplies && total != kAbsent) {
      const ir::Value& inverse = take(total);
      if (!inverse.is_map(ScalarOp::Div) || literal(inverse.operands[0]) != 1) return kAbsent;
      total = inverse.operands[1];
    }
    const ValueId powers = skip_casts(weights.operands[0]);
    if (!reduces_rows_by(total, ScalarOp::Add, powers) || !at(powers).is_map(ScalarOp::Exp)) {
      return kAbsent;
    }
    const ir::Value& shifted = take(skip_casts(take(powers).operands[0]));
    if (!shifted.is_map(ScalarOp::Sub)) return kAbsent;
    const ValueId scores = skip_casts(shifted.operands[0]);
    const ValueId peak = enter_repeat(shifted.operands[1]);
    return reduces_rows_by(peak, ScalarOp::Max, scores) ? scores : kAbsent;
  }

  std::optional<AttentionMatch> from_scores(ValueId id) {
    id = skip_regrouping(id);
    const ir::Value& value = take(id);
    if (match_.inner.size() > kMaxInnerValues) return std::nullopt;
    if (value.as<ir::MatMul>()) return from_matmul(id);
    if (const std::optional<Scaling> scaling = match_scaling(*graph_, value)) {
      match_.scale *= scaling->factor;
      return from_scores(scaling->operand);
    }
    // A term inside the scale would be scaled too.
    if (match_.scale != 1 || match_.terms.size() == kMaxScoreTerms) return std::nullopt;
    if (value.is_map(ScalarOp::Select)) return from_select(value);
    if (!value.is_map(ScalarOp::Add)) return std::nullopt;
    for (const int side : {0, 1}) {
      AttentionWalk branch = *this;
      branch.match_.terms.push_back({value.operands[1 - side], value.origins});
      if (auto match = branch.from_scores(value.operands[side])) return match;
    }
    return std::nullopt;
  }

  std::optional<AttentionMatch> from_select(const ir::Value& select) {
    for (const bool shown : {true, false}) {
      const ValueId scores = select.operands[shown ? 1 : 2];
      const ValueId other = select.operands[shown ? 2 : 1];
      if (const std::optional<double> fill = literal(other)) {
        const auto hidden = static_cast<float>(*fill);
        if (match_.hidden.value_or(hidden) != hidden) return std::nullopt;
        match_.hidden = hidden;
        match_.terms.push_back({select.operands[0], select.origins, hidden, shown});
        return from_scores(scores);
      }
    }
    return std::nullopt;
  }

  std::optional<AttentionMatch> from_matmul(ValueId id) {
    if (at(id).type != type_ || at(at(id).operands[1]).type != type_ ||
        at(id).quantized_weights() || std::abs(std::log2(match_.scale)) > std::log2(kLargestScale))
      return std::nullopt;
    // One bias cannot tell a key that has a finite score for being hidden from one whose addend is
    // minus infinity, nor add to the former. But to add a faint score is to replace by it.
    if (match_.hidden.value_or(ir::kNoScore) != ir::kNoScore &&
        std::ranges::any_of(match_.terms, [](const ScoreTerm& term) { return !term.fill; })) {
      if (match_.hidden >= ir::kFaintScore) return std::nullopt;
      match_.hidden.reset();
    }
    match_.gemm = id;
    return std::move(match_);
  }

  const ir::Graph* graph_;
  DType type_;
  AttentionMatch match_;
};

}  // namespace

std::optional<Scaling> match_scaling(const ir::Graph& graph, const ir::Value& value) {
  const bool divides = value.is_map(ScalarOp::Div);
  if (!is_attention_type(value.type) || (!divides && !value.is_map(ScalarOp::Mul))) {
    return std::nullopt;
  }
  for (int side = 1; side >= (divides ? 1 : 0); --side) {
    const double number = graph[value.operands[side]].number().value_or(0);
    if (number >= 1 / kLargestScale && number <= kLargestScale) {
      return Scaling{value.operands[1 - side], divides ? 1 / number : number};
    }
  }
  return std::nullopt;
}

bool is_idle_cast(const ir::Graph& graph, const ir::Value& value, DType type) {
  return value.is_map(ScalarOp::Cast) && is_attention_type(value.type) &&
         is_attention_type(graph[value.operands[0]].type) &&
         (value.type == DType::F32 || value.type == type || !value.as<ir::Map>()->rounds);
}

std::optional<AttentionMatch> match_attention(const ir::Graph& graph, const std::vector<int>& uses,
                                              ValueId id) {
  const ir::Value& mix = graph[id];
  if (!mix.as<ir::MatMul>() || mix.quantized_weights() || !is_attention_type(mix.type) ||
      graph[mix.operands[1]].type != mix.type) {
    return std::nullopt;
  }
  std::optional<AttentionMatch> match = AttentionWalk(graph, mix).from_weights(mix.operands[0]);
  if (!match) return std::nullopt;
  std::vector<ValueId>& inner = match->inner;
  std::ranges::sort(inner);
  inner.erase(std::ranges::unique(inner).begin(), inner.end());
  std::map<ValueId, int> inner_uses{{mix.operands[0], 1}};
  for (const ValueId user : inner) {
    for (const ValueId operand : graph[user].operands) ++inner_uses[operand];
  }
  for (const ScoreTerm& term : match->terms) inner_uses.erase(term.operand);
  const auto is_private = [&](ValueId value) { return inner_uses[value] == uses[value]; };
  return std::ranges::all_of(inner, is_private) ? match : std::nullopt;
}

}  // namespace strobe::plan

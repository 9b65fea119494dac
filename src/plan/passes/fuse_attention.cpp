#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/attention_match.h"
#include "plan/passes/passes.h"

namespace strobe::plan {
namespace {

using ir::Tensor;

// How far back a mask is followed to find that it repeats, and an operand to find its scale.
constexpr int kMaxMaskDepth = 16;
constexpr int kMaxScaleDepth = 8;

bool has_same_extents(const ir::Shape& a, const ir::Shape& b) {
  return std::ranges::equal(a, b, [](ir::Size x, ir::Size y) { return same(x, y); });
}

Tensor regrouped(Tensor x, const ir::Shape& shape) {
  return has_same_extents(x.shape(), shape) ? x : reshape(x, shape);
}

// Gives a tensor extent 1 on each axis along which it is seen to repeat. Layers that share a mask
// share its small form too.
class Shrinker {
 public:
  Tensor operator()(Tensor x, int depth = 0) {
    if (const auto found = known_.find(x.id()); found != known_.end()) return found->second;
    if (depth == kMaxMaskDepth) return x;
    const ir::Origins origins = x.builder().origins();
    x.builder().set_origins(x.value().origins);
    const Tensor small = rebuild(x, depth + 1);
    x.builder().set_origins(origins);
    return known_.emplace(x.id(), has_same_extents(small.shape(), x.shape()) ? x : small)
        .first->second;
  }

 private:
  static ir::Shape used_part(ir::Shape shape, const ir::IndexMap& map) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const auto uses_it = [&](const ir::Affine& index) { return index.uses(axis); };
      if (std::ranges::none_of(map, uses_it)) shape[axis] = 1;
    }
    return shape;
  }

  Tensor rebuild(Tensor x, int depth) {
    const ir::Value& value = x.value();
    if (value.as<ir::Literal>()) return view(x, {}, ir::Shape(x.rank(), 1));
    if (const auto* iota = value.as<ir::Iota>()) {
      return x.builder().iota(iota->index, used_part(x.shape(), {iota->index}));
    }
    if (const ir::View* moved = value.plain_view()) {
      const Tensor source = (*this)(x.operand(0), depth);
      ir::IndexMap map = moved->map;
      for (int axis = 0; axis < source.rank(); ++axis) {
        if (source.extent(axis).is(1)) map[axis] = {};
      }
      return view(source, map, used_part(x.shape(), map));
    }
    if (!value.as<ir::Map>()) return x;
    std::vector<Tensor> operands;
    ir::Shape shape;
    for (int position = 0; position < std::ssize(value.operands); ++position) {
      operands.push_back((*this)(x.operand(position), depth));
      shape = broadcast_shape(shape, operands.back().shape());
    }
    for (Tensor& operand : operands) operand = broadcast(operand, shape);
    return x.builder().add(value.primitive, operands, value.type, shape);
  }

  std::map<ir::ValueId, Tensor> known_;
};

class AttentionBuilder {
 public:
  AttentionBuilder(const ir::Graph& graph, const std::vector<int>& uses)
      : graph_(graph), uses_(uses) {}

  Tensor build(ir::Builder& builder, const ir::Value& mix, const AttentionMatch& match) {
    builder_ = &builder;
    origins_ = mix.origins;
    scale_ = match.scale;
    for (const ir::ValueId id : match.inner) ir::unite(origins_, graph_[id].origins);
    const auto by_batch = [&](ir::Shape shape) {
      shape.erase(shape.begin(), shape.end() - 2);
      shape.insert(shape.begin(), match.shape.begin(), match.shape.end() - 2);
      return shape;
    };
    std::vector<Tensor> operands;
    for (const ir::ValueId id : std::span(graph_[match.gemm].operands).first(2)) {
      operands.push_back(unscaled(id, mix.type, 0).value_or(now(id)));
    }
    operands.push_back(now(mix.operands[1]));
    builder.set_origins(origins_);
    for (Tensor& operand : operands) operand = regrouped(operand, by_batch(operand.shape()));
    if (!match.terms.empty()) operands.push_back(bias(match));
    builder.set_origins(origins_);
    const Tensor result = builder.add(
        ir::Attention{static_cast<float>(scale_), match.hidden, match.zeroes_empty_rows}, operands,
        mix.type, by_batch(mix.shape));
    return regrouped(result, mix.shape);
  }

  // The matmul of an attention that stays apart, with its operands' scales on its result. There
  // they are part of the softmax's kernel.
  std::optional<Tensor> scale_afterwards(ir::Builder& builder, const ir::Value& gemm) {
    builder_ = &builder;
    origins_.clear();
    scale_ = 1;
    const Tensor q = unscaled(gemm.operands[0], gemm.type, 0).value_or(now(gemm.operands[0]));
    const Tensor k = unscaled(gemm.operands[1], gemm.type, 0).value_or(now(gemm.operands[1]));
    builder.set_origins(gemm.origins);
    if (scale_ == 1) return std::nullopt;
    const Tensor scores = builder.add(gemm.primitive, {q, k}, gemm.type, gemm.shape);
    builder.set_origins(origins_);
    return narrow(widen(scores) * scale_, gemm.type);
  }

 private:
  Tensor now(ir::ValueId id) const { return builder_->rewritten(id); }

  Tensor moved_as(const ir::Value& movement, Tensor source) {
    builder_->set_origins(movement.origins);
    if (const ir::View* moved = movement.plain_view())
      return view(source, moved->map, movement.shape);
    return builder_->add(movement.primitive, {source}, source.type(), movement.shape);
  }

  // The value in the attention's type, if that loses nothing.
  std::optional<Tensor> exactly_as(ir::ValueId id, DType type) {
    const ir::Value& value = graph_[id];
    if (value.type == type) return now(id);
    if (type == DType::F32) return cast(now(id), type);
    if (value.plain_view() != nullptr) {
      const std::optional<Tensor> source = exactly_as(value.operands[0], type);
      return source ? std::optional(moved_as(value, *source)) : std::nullopt;
    }
    const bool is_widened = is_idle_cast(graph_, value, type) && value.type == DType::F32 &&
                            graph_[value.operands[0]].type == type;
    return is_widened ? std::optional(now(value.operands[0])) : std::nullopt;
  }

  // The queries or keys without their scale, which becomes the attention's, if they have one.
  std::optional<Tensor> unscaled(ir::ValueId id, DType type, int depth) {
    const ir::Value& value = graph_[id];
    if (uses_[id] != 1 || depth == kMaxScaleDepth) return std::nullopt;
    if (const std::optional<Scaling> scaling = match_scaling(graph_, value)) {
      builder_->set_origins(value.origins);
      const std::optional<Tensor> plain = exactly_as(scaling->operand, type);
      if (!plain) return std::nullopt;
      scale_ *= scaling->factor;
      ir::unite(origins_, value.origins);
      return plain;
    }
    const bool moves = value.plain_view() != nullptr || value.as<ir::Merge>();
    if (!moves && !is_idle_cast(graph_, value, type)) return std::nullopt;
    const std::optional<Tensor> source = unscaled(value.operands[0], type, depth + 1);
    if (source && moves) return moved_as(value, *source);
    if (source) ir::unite(origins_, value.origins);
    return source;
  }

  // A term's operand at the rank of the scores, but no larger than it need be.
  Tensor small_operand(const ScoreTerm& term, const ir::Shape& scores) {
    const Tensor given = now(term.operand);
    const Tensor small = shrink_(given);
    if (has_same_extents(given.shape(), scores)) return small;
    // Unit axes go first, since dropping them by a reshape would hide what repeats.
    std::vector<int> units = ir::axis_range(0, given.rank() - 2);
    std::erase_if(units, [&](int axis) { return !given.extent(axis).is(1); });
    return shrink_(reshape(squeeze(broadcast(small, given.shape()), units), scores));
  }

  Tensor bias(const AttentionMatch& match) {
    const Tensor zero = builder_->number(DType::F32, 0);
    Tensor sum = zero;
    for (auto term = match.terms.rbegin(); term != match.terms.rend(); ++term) {
      builder_->set_origins(term->origins);
      const Tensor operand = small_operand(*term, match.shape);
      if (term->kind == ScoreTerm::Kind::Adds) {
        sum = sum.id() == zero.id() ? widened(operand) : sum + widened(operand);
        continue;
      }
      const Tensor hidden = like(sum, -std::numeric_limits<double>::infinity());
      sum = term->shown ? select(operand, sum, hidden) : select(operand, hidden, sum);
    }
    ir::Shape shape = sum.shape();
    shape.back() = match.shape.back();
    return broadcast(sum, shape);
  }

  // Once for all the layers that share it.
  Tensor widened(Tensor x) {
    const auto found = widened_.find(x.id());
    if (found != widened_.end()) return found->second;
    return widened_.emplace(x.id(), widen(x)).first->second;
  }

  const ir::Graph& graph_;
  const std::vector<int>& uses_;
  Shrinker shrink_;
  std::map<ir::ValueId, Tensor> widened_;
  // Of the attention being built.
  ir::Builder* builder_ = nullptr;
  ir::Origins origins_;
  double scale_ = 1;
};

}  // namespace

ir::Graph fuse_attention(const ir::Graph& graph,
                         const std::function<bool(const AttentionForm&)>& is_wanted) {
  const std::vector<int> uses = count_uses(graph);
  std::map<ir::ValueId, AttentionMatch> matches;
  std::set<ir::ValueId> matmuls_apart;
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    std::optional<AttentionMatch> match = match_attention(graph, uses, id);
    if (!match) continue;
    const ir::Shape& query = graph[graph[match->gemm].operands[0]].shape;
    if (is_wanted(
            {graph[id].type, query[query.size() - 2], query.back(), graph[id].shape.back()})) {
      matches.emplace(id, std::move(*match));
    } else if (graph[id].type != DType::F16) {
      matmuls_apart.insert(match->gemm);  // Unscaled scores can overflow float16.
    }
  }
  if (matches.empty() && matmuls_apart.empty()) return graph;
  AttentionBuilder attention(graph, uses);
  return rewrite(graph,
                 [&](ir::Builder& builder, ir::ValueId id, const auto&) -> std::optional<Tensor> {
                   if (matmuls_apart.contains(id))
                     return attention.scale_afterwards(builder, graph[id]);
                   const auto found = matches.find(id);
                   if (found == matches.end()) return std::nullopt;
                   return attention.build(builder, graph[id], found->second);
                 });
}

}  // namespace strobe::plan

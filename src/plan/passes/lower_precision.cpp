#include <algorithm>

#include "ir/arithmetic.h"
#include "plan/passes/passes.h"
#include "plan/plan.h"

namespace strobe::plan {
namespace {

using ir::Tensor;

// One instruction of a tensor core sums this many products. Shorter sums gain nothing from it, and
// are often of positions or coordinates, which 16 bits do not hold.
constexpr int64_t kMinHalvedDepth = 16;

bool only_moves(const ir::Value& value) { return value.as<ir::View>() || value.as<ir::Merge>(); }

bool is_from_weight(const ir::Graph& graph, ValueId id) {
  while (only_moves(graph[id])) id = graph[id].operands[0];
  return graph[id].as<ir::Constant>() || graph[id].as<ir::Unpack>();
}

bool may_halve(const ir::Graph& graph, const ir::Value& value, const Halving& how) {
  const auto* conv = value.as<ir::Conv>();
  if (value.type != DType::F32) return false;
  // A cache is an input and an output, and so keeps its type.
  if (const auto* attention = value.as<ir::Attention>()) return !attention->has_cache;
  const ir::Contraction* contraction = value.contraction();
  if (contraction == nullptr || graph[value.operands[0]].type != DType::F32) return false;
  const Size depth = conv != nullptr
                         ? element_count(std::span(graph[value.operands[1]].shape).subspan(1))
                         : graph[value.operands[0]].shape.back();
  // What is added to a product of two activations is a mask, whose lowest float is no half.
  const bool is_masked = !whole_operands(contraction->epilogue).empty() &&
                         !is_from_weight(graph, value.operands[0]) &&
                         !is_from_weight(graph, value.operands[1]);
  const bool is_grouped = how.includes_groups && conv != nullptr && conv->groups > 1;
  return !is_masked && (is_grouped || !depth.is_static() || depth.sample() >= kMinHalvedDepth);
}

bool is_parameter(const Instruction& instruction) {
  const Load* load = instruction.as<Load>();
  return load != nullptr && !load->access.address.uses(ir::kResultAxis);
}

Epilogue with_halved_loads(const Epilogue& epilogue, const std::vector<Tensor>& operands) {
  Epilogue halved;
  std::vector<int> results;
  for (Instruction instruction : epilogue) {
    for (int& operand : instruction.operands) operand = results[operand];
    const Load* load = instruction.as<Load>();
    results.push_back(load != nullptr && instruction.type == DType::F32
                          ? append_load(halved, *load, operands[load->access.buffer].type())
                          : append(halved, std::move(instruction)));
  }
  return halved;
}

// Each value has its float form, and some have a form in halves too. What is not read is dropped.
class Halver {
 public:
  Halver(const ir::Graph& graph, const Halving& how)
      : graph_(graph),
        half_(how.half),
        has_type_(how.has_type),
        spares_sums_(how.spares_sums),
        is_halved_(graph.size()),
        is_declined_(graph.size()),
        is_wanted_(graph.size()),
        is_made_in_halves_(graph.size()),
        halves_(graph.size()) {
    std::vector<bool> must_be_exact(graph.size());
    for (ValueId id = graph.size() - 1; id >= 0; --id) {
      const ir::Value& value = graph[id];
      if (value.is_map(ir::ScalarOp::Cast) && !is_float(value.type))
        must_be_exact[value.operands[0]] = true;
      is_halved_[id] = !must_be_exact[id] && may_halve(graph, value, how);
      is_declined_[id] = is_halved_[id] && how.takes && !how.takes(graph, value);
      if (is_declined_[id]) is_halved_[id] = false;
      if (!is_halved_[id] && !(is_wanted_[id] && passes_on(value))) continue;
      const int64_t count = is_stream(id) ? 2 : std::ssize(value.operands);
      for (int position = 0; position < count; ++position) {
        if (takes_half(value, position)) is_wanted_[value.operands[position]] = true;
      }
    }
  }

  std::optional<Tensor> operator()(ir::Builder& builder, ValueId id,
                                   const std::vector<Tensor>& operands) {
    const ir::Value& value = graph_[id];
    if (is_stream(id)) return in_halves(builder, value, operands, DType::F32);
    is_made_in_halves_[id] =
        is_halved_[id] || (has_type_ && (value.plain_view() || value.as<ir::Merge>()) &&
                           is_made_in_halves_[value.operands[0]]);
    if (is_made_in_halves_[id]) {
      const Tensor made = in_halves(builder, value, operands, made_type());
      return widen(halves_[id].emplace(is_halved_[id] ? rounded(made) : made));
    }
    if (!is_wanted_[id]) return std::nullopt;
    // One that the device declined would otherwise store its results in both types.
    if (is_declined_[id] && value.contraction()) {
      is_made_in_halves_[id] = true;
      return widen(halves_[id].emplace(builder.add(value.primitive, operands, half_, value.shape)));
    }
    const Tensor whole = builder.add(value.primitive, operands, value.type, value.shape);
    halves_[id] =
        passes_on(value) ? in_halves(builder, value, operands, made_type()) : rounded(whole);
    return whole;
  }

 private:
  DType made_type() const { return has_type_ ? half_ : DType::F32; }

  // A sum with a residual that no contraction reads. A transformer adds to it in every layer, and a
  // decoder's later layers take off most of what its first put there.
  bool is_stream(ValueId id) const {
    const ir::Contraction* contraction = graph_[id].contraction();
    return spares_sums_ && is_halved_[id] && !is_wanted_[id] && contraction != nullptr &&
           !whole_operands(contraction->epilogue).empty();
  }

  // Whether its halves are best made from those of its operands. A slice's are not, unless those
  // exist anyway.
  bool passes_on(const ir::Value& value) const {
    if (!only_moves(value)) return false;
    const ir::Value& source = graph_[value.operands[0]];
    return !source.as<ir::Input>() ||
           element_count(source.shape).sample() <= element_count(value.shape).sample();
  }

  bool takes_half(const ir::Value& value, int position) const {
    const auto loads_it = [&](const Instruction& each) {
      return is_parameter(each) && each.as<Load>()->access.buffer == position;
    };
    if (spares_sums_ && value.contraction() &&
        std::ranges::any_of(value.contraction()->epilogue, loads_it)) {
      return false;
    }
    return graph_[value.operands[position]].type == DType::F32 &&
           (!value.as<ir::Attention>() || position < ir::Attention::Bias);
  }

  Tensor rounded(Tensor x) const {
    if (const std::optional<double> number = x.value().number(); number && has_type_)
      return x.builder().number(half_, *number, x.shape());
    return has_type_ ? narrow(x, half_) : widen(cast(x, half_));
  }

  Tensor in_halves(ir::Builder& builder, const ir::Value& value, std::vector<Tensor> operands,
                   DType type) {
    for (int position = 0; position < std::ssize(operands); ++position) {
      if (takes_half(value, position))
        operands[position] = halves_[value.operands[position]].value_or(operands[position]);
    }
    if (!value.contraction()) return builder.add(value.primitive, operands, type, value.shape);
    ir::Contraction parts = *value.contraction();
    parts.epilogue = with_halved_loads(parts.epilogue, operands);
    return contract_as(value, parts, operands, type);
  }

  const ir::Graph& graph_;
  DType half_;
  bool has_type_, spares_sums_;
  std::vector<bool> is_halved_;  // Of the contractions and attentions.
  std::vector<bool> is_declined_;
  std::vector<bool> is_wanted_;  // In halves.
  std::vector<bool> is_made_in_halves_;
  std::vector<std::optional<Tensor>> halves_;
};

}  // namespace

void lower_precision(ir::Graph& graph, const Halving& how) { rewrite(graph, Halver(graph, how)); }

}  // namespace strobe::plan

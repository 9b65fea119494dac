#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "plan/passes/passes.h"

namespace strobe::plan {
namespace {

using ir::ValueId;

// A result may outgrow its weights by this many elements. A bigger one, such as a causal
// mask made from two iotas, is cheaper to compute again than to keep and read.
constexpr int64_t kMaxGrowth = 1 << 16;

bool has_static_sizes(const ir::Value& value) {
  const auto is_static = [](const ir::IndexMap& map) {
    return std::ranges::all_of(map, &ir::Affine::is_static);
  };
  if (!std::ranges::all_of(value.shape, &ir::Size::is_static)) return false;
  if (const auto* iota = value.as<ir::Iota>()) return iota->index.is_static();
  if (const auto* view = value.as<ir::View>()) return is_static(view->map);
  if (const auto* gather = value.as<ir::Gather>()) return is_static(gather->map);
  if (const auto* check = value.as<ir::Check>()) {
    return check->low.is_static() && check->high.is_static();
  }
  if (const auto* conv = value.as<ir::Conv>()) {
    return std::ranges::all_of(conv->windows, &ir::Size::is_static, &ir::Window::pad_before);
  }
  return true;
}

// A folded graph has one result, of whole bytes. An attention may count on its Appends.
bool may_fold(const ir::Value& value) {
  return !value.as<ir::Input>() && !value.as<ir::Recurrent>() && !value.as<ir::Unpack>() &&
         !value.as<ir::Attention>() && !std::get_if<ir::Append>(value.as<ir::Routine>()) &&
         !std::get_if<ir::LinearAttention>(value.as<ir::Routine>());
}

bool costs_nothing(const ir::Graph& graph, const ir::Value& value) {
  return value.operands.empty() || value.plain_view() != nullptr ||
         (value.as<ir::Merge>() && graph[value.operands[0]].as<ir::Constant>());
}

// What a value is computed from.
struct Ancestry {
  bool is_constant = false;
  int64_t weight_elements = 0;
  int64_t float8_elements = 0;  // Of the largest such weight.
};

std::vector<Ancestry> ancestries_in(const ir::Graph& graph) {
  std::vector<Ancestry> all;
  for (const ir::Value& value : graph.values) {
    Ancestry own{.is_constant = may_fold(value) && has_static_sizes(value)};
    if (const auto* leaf = value.as<ir::Constant>()) own.weight_elements = leaf->weight->elements();
    if (is_float8(value.type)) own.float8_elements = own.weight_elements;
    for (const ValueId id : value.operands) {
      const Ancestry& operand = all[id];
      own.is_constant = own.is_constant && operand.is_constant;
      own.float8_elements = std::max(own.float8_elements, operand.float8_elements);
      // A weight reached by several paths counts several times; the cap keeps that finite.
      // A choice, of which a code's level takes many, is no larger than its largest operand.
      own.weight_elements =
          value.is_map(ir::ScalarOp::Select)
              ? std::max(own.weight_elements, operand.weight_elements)
              : std::min(own.weight_elements + operand.weight_elements, int64_t{1} << 60);
    }
    all.push_back(own);
  }
  return all;
}

// The outermost constant values that are worth keeping.
std::vector<bool> choose_folds(const ir::Graph& graph) {
  const std::vector<Ancestry> ancestries = ancestries_in(graph);
  std::vector<bool> needed(graph.size());
  std::vector<bool> folds(graph.size());
  // A quantised matmul's zero points and scales are spelled out once, though that makes them more.
  std::vector<bool> may_grow(graph.size());
  for (const ir::Output& output : graph.outputs) needed[output.value] = true;
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    const int64_t elements = element_count(value.shape).sample();
    const auto [is_constant, weight_elements, float8_elements] = ancestries[id];
    // Floats of 8 bits were chosen to save memory, so they make room only for bytes.
    const int64_t room = weight_elements - (byte_size(value.type) > 1 ? float8_elements : 0);
    const bool repeats = value.plain_view() != nullptr
                             ? element_count(graph[value.operands[0]].shape).sample() < elements
                             : value.as<ir::Literal>() && elements > 1;
    const bool is_filled = may_grow[id] && repeats;
    folds[id] = needed[id] && is_constant && (is_filled || !costs_nothing(graph, value)) &&
                (may_grow[id] || elements <= room + kMaxGrowth);
    if (!needed[id] || folds[id]) continue;
    for (const ValueId operand : value.operands) needed[operand] = true;
    if (const ir::Quantization* weights = value.quantized_weights()) {
      for (const int position : {weights->zero, weights->scale}) {
        if (position != ir::kAbsent) may_grow[value.operands[position]] = true;
      }
    } else if (std::get_if<ir::Experts>(value.as<ir::Routine>())) {
      for (const ValueId operand : value.operands) may_grow[operand] = true;
    } else if (may_grow[id] && value.plain_view() != nullptr) {
      may_grow[value.operands[0]] = true;
    }
  }
  return folds;
}

// The value and all it depends on, as a graph of their own.
ir::Graph extract(const ir::Graph& graph, ValueId result) {
  std::map<ValueId, ValueId> renamed;
  for (std::vector pending{result}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (!renamed.emplace(id, 0).second) continue;
    pending.insert(pending.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  ir::Graph part{.nodes = graph.nodes};
  for (auto& [id, name] : renamed) {
    name = part.size();
    part.values.push_back(graph[id]);
    for (ValueId& operand : part.values.back().operands) operand = renamed.at(operand);
  }
  part.outputs = {{part.size() - 1, graph[result].origins}};
  return part;
}

}  // namespace

void fold_constants(ir::Graph& graph, const Folder& fold) {
  const std::vector<bool> folds = choose_folds(graph);
  rewrite(graph,
          [&](ir::Builder& builder, ValueId id,
              const std::vector<ir::Tensor>& operands) -> std::optional<ir::Tensor> {
            if (folds[id]) {
              // From the new graph, where it depends on earlier folds and not on all that
              // they came from.
              const ir::Value& value = graph[id];
              const ir::Tensor result =
                  builder.add(value.primitive, operands, value.type, value.shape);
              return builder.constant(fold(extract(builder.graph(), result.id())));
            }
            // A result with one element is a literal, and so is every view of it.
            const auto* literal =
                graph[id].plain_view() ? operands[0].value().as<ir::Literal>() : nullptr;
            if (literal == nullptr) return std::nullopt;
            return builder.literal(graph[id].type, literal->value, graph[id].shape);
          });
}

}  // namespace strobe::plan

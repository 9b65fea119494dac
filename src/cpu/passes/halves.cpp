// Which contractions have operands of 16 bits.

#include <algorithm>

#include "cpu/conv/conv.h"
#include "cpu/passes/passes.h"

namespace strobe::cpu {
namespace {

// Fewer leave most of a vector idle, where floats have a microkernel of their own.
constexpr int64_t kMinColumns = 8;
// Fewer rows of an attention would not pay for packing its keys.
constexpr int64_t kMinRows = 4;

bool is_even(ir::Size size) { return size.is_static() && size.sample() % 2 == 0; }

// The halves of a weight, if `x` is those widened and perhaps viewed.
std::optional<ir::Tensor> halves_behind(ir::Tensor x) {
  const ir::Value& value = x.value();
  if (value.plain_view() != nullptr || value.as<ir::Merge>()) {
    const std::optional<ir::Tensor> source = halves_behind(x.operand(0));
    if (!source) return std::nullopt;
    return x.builder().add(value.primitive, {*source}, source->type(), value.shape, value.origins);
  }
  if (!value.is_map(ir::ScalarOp::Cast)) return std::nullopt;
  const ir::Tensor halves = x.operand(0);
  ir::Tensor source = halves;
  while (source.value().plain_view() != nullptr || source.value().as<ir::Merge>() ||
         source.value().is_map(ir::ScalarOp::Cast)) {
    source = source.operand(0);
  }
  const bool is_half = halves.type() == DType::F16 || halves.type() == DType::BF16;
  return is_half && source.value().as<ir::Constant>() ? std::optional(halves) : std::nullopt;
}

}  // namespace

void keep_half_weights(ir::Graph& graph) {
  const auto is_half = [](const ir::Value& value) {
    return value.type == DType::F16 || value.type == DType::BF16;
  };
  if (std::ranges::none_of(graph.values, is_half)) return;
  const auto applies = [&](const ir::Value& value) {
    const auto* conv = value.as<ir::Conv>();
    return value.contraction() && value.type == DType::F32 &&
           (conv == nullptr || !is_depthwise(graph[value.operands[1]].shape, conv->groups));
  };
  rewrite_where(
      graph, applies, [&](ir::Builder& builder, ir::ValueId id, std::vector<ir::Tensor> operands) {
        const ir::Quantization* codes = graph[id].quantized_weights();
        ir::Tensor& weights = operands[codes != nullptr ? codes->scale : 1];
        weights = halves_behind(weights).value_or(weights);
        return builder.add(graph[id].primitive, operands, graph[id].type, graph[id].shape);
      });
}

bool suits_bfloat16(const ir::Graph& graph, const ir::Value& value) {
  const ir::Shape& left = graph[value.operands[0]].shape;
  if (value.as<ir::Attention>())
    return is_even(left.back()) && left[left.size() - 2].sample() >= kMinRows;
  const ir::Value& right = graph[value.operands[1]];
  if (value.quantized_weights() || right.type == DType::F16) return false;
  const auto* conv = value.as<ir::Conv>();
  if (conv == nullptr) return is_even(left.back()) && value.shape.back().sample() >= kMinColumns;
  if (is_depthwise(right.shape, conv->groups)) return true;
  const bool has_even_runs =
      is_even(right.shape[1]) || (right.shape[1].is_static() && is_even(right.shape.back()) &&
                                  joins_pixels(right.shape[1].sample() * byte_size(DType::BF16),
                                               conv->groups, conv->windows.back()));
  return has_even_runs && right.shape[0].sample() >= kMinColumns * conv->groups;
}

}  // namespace strobe::cpu

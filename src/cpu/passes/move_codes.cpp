#include <algorithm>

#include "cpu/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/quantization.h"

namespace strobe::cpu {
namespace {

using ir::Tensor;

// The codes that `x` is dequantised from by these numbers, moved as `x` has been since.
std::optional<Tensor> codes_behind(Tensor x, const ir::Coding& coding) {
  const ir::Value& value = x.value();
  if (value.as<ir::Dequantize>()) {
    const bool matches = value.operands.size() > ir::Dequantize::Scale &&
                         x.operand(ir::Dequantize::Codes).type() == coding.type &&
                         x.operand(ir::Dequantize::Zero).value().number() == coding.zero &&
                         x.operand(ir::Dequantize::Scale).value().number() == coding.scale;
    return matches ? std::optional(x.operand(ir::Dequantize::Codes)) : std::nullopt;
  }
  if (value.plain_view() == nullptr && !value.as<ir::Merge>() && !value.as<ir::Gather>())
    return std::nullopt;
  const std::optional<Tensor> source = codes_behind(x.operand(0), coding);
  if (!source) return std::nullopt;
  std::vector operands{*source};
  for (int position = 1; position < std::ssize(value.operands); ++position)
    operands.push_back(x.operand(position));
  return x.builder().add(value.primitive, operands, coding.type, value.shape, value.origins);
}

}  // namespace

void move_codes(ir::Graph& graph) {
  const auto makes_bytes = [](const ir::Value& value) {
    return value.is_map(ir::ScalarOp::Cast) && (value.type == DType::U8 || value.type == DType::I8);
  };
  rewrite_where(graph, makes_bytes,
                [&](ir::Builder& builder, ir::ValueId id, const std::vector<Tensor>& operands) {
                  const Tensor codes =
                      builder.add(graph[id].primitive, operands, graph[id].type, graph[id].shape);
                  const std::optional<ir::Coding> coding = coding_of(codes);
                  return coding ? codes_behind(coding->reals, *coding).value_or(codes) : codes;
                });
}

}  // namespace strobe::cpu

#include "cpu/conv/conv.h"
#include "cpu/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

namespace strobe::cpu {
namespace {

// Smaller groups share a vector in the microkernel for floats, which is then the faster.
constexpr int64_t kMinGroupOutputs = 8;
// A longer sum could wrap, which only an integer operator's may.
constexpr int64_t kMaxScaledDepth = 1 << 15;

}  // namespace

bool has_byte_operands(ir::Tensor contraction) {
  const ir::Value& value = contraction.value();
  const auto is_of_bytes = [&](int position) {
    const ir::Tensor codes = contraction.operand(position);
    const ir::Tensor source = codes.value().plain_view() ? codes.operand(0) : codes;
    return (codes.type() == DType::U8 || codes.type() == DType::I8) &&
           !source.value().as<ir::Unpack>();
  };
  if (value.contraction()->accumulator != DType::I32 || !is_of_bytes(0) || !is_of_bytes(1))
    return false;
  const auto* conv = value.as<ir::Conv>();
  const ir::Shape& filters = contraction.operand(1).shape();
  const ir::Size depth = conv != nullptr ? element_count(std::span(filters).subspan(1))
                                         : contraction.operand(0).shape().back();
  if (value.type != DType::I32 && depth > kMaxScaledDepth) return false;
  return conv == nullptr || conv->groups == 1 || is_depthwise(filters, conv->groups) ||
         filters[0].sample() >= kMinGroupOutputs * conv->groups;
}

void multiply_bytes(ir::Graph& graph) {
  const auto has_codes = [](const ir::Value& value) {
    return value.contraction() && value.contraction()->quantized[0];
  };
  rewrite_where(
      graph, has_codes, [&](ir::Builder&, ir::ValueId id, const std::vector<ir::Tensor>& operands) {
        const ir::Value& value = graph[id];
        ir::Contraction parts{DType::I32};
        std::vector<ir::Tensor> kept{operands[0], operands[1]};
        for (const int side : {0, 1}) {
          const ir::Quantization given =
              value.contraction()->quantized[side].value_or(ir::Quantization{});
          ir::Quantization& taken = parts.quantized[side].emplace();
          taken.zero_code = given.zero_code;
          if (given.zero == ir::kAbsent) continue;
          const ir::Tensor zero = operands[given.zero];
          if (const std::optional<double> code = uniform_value(zero)) {
            taken.zero_code = static_cast<int64_t>(*code);
            continue;
          }
          taken.zero = static_cast<int>(kept.size());
          kept.push_back(
              side == 0 ? zero
                        : broadcast(cast(zero, DType::I32), {value.shape[value.channel_axis()]}));
        }
        ir::Value like = value;
        if (auto* conv = std::get_if<ir::Conv>(&like.primitive))
          conv->exact = value.type == DType::I32;
        return scale_sums(contract_as(like, parts, kept, DType::I32), value, operands);
      });
}

}  // namespace strobe::cpu

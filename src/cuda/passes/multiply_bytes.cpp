#include <algorithm>
#include <map>
#include <utility>

#include "cuda/passes/linear_layer.h"
#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

namespace strobe::cuda {
namespace {

using ir::Tensor;

// Tensor cores read whole pieces of 16 bytes. Other sizes would get the libraries' slowest kernels.
constexpr int64_t kDepthMultiple = 16;
constexpr int64_t kByteColumnMultiple = 8;
constexpr int kFirstWithInt8 = 75;
constexpr int kFirstWithFloat8 = 89;
// cuDNN may pass a sum through a float, which holds that of so many products exactly.
constexpr int64_t kMaxExactDepth = 1024;
constexpr int kToSigned = 128;

bool is_multiple(ir::Size size, int64_t of) { return size.is_static() && size.sample() % of == 0; }

class ByteContractions {
 public:
  explicit ByteContractions(const ir::Graph& graph) : graph_(graph) {}

  std::optional<Tensor> operator()(ir::Builder&, ir::ValueId id,
                                   const std::vector<Tensor>& operands) {
    const ir::Value& value = graph_[id];
    Tensor sums = is_float8(operands[0].type())
                      ? contract_as(value, {DType::F32}, {operands[0], operands[1]}, DType::F32)
                      : integer_sums(value, operands);
    return scale_sums(sums, value, operands);
  }

 private:
  // It happens where the codes are made, and once for all their readers.
  Tensor made_signed(Tensor codes) {
    if (codes.type() == DType::I8) return codes;
    if (const auto known = signed_.find(codes.id()); known != signed_.end()) return known->second;
    const ir::Value& value = codes.value();
    const Tensor made = value.plain_view() != nullptr || value.as<ir::Merge>()
                            ? codes.builder().add(value.primitive, {made_signed(codes.operand(0))},
                                                  DType::I8, value.shape, value.origins)
                            : cast(cast(codes, DType::I32) - kToSigned, DType::I8);
    return signed_.emplace(codes.id(), made).first->second;
  }

  // That of the signed codes, as i32 over this shape. Nothing if it is zero.
  static std::optional<Tensor> zero_of(const ir::Value& value, const std::vector<Tensor>& operands,
                                       int side, const ir::Shape& shape) {
    ir::Builder& builder = operands[0].builder();
    const ir::Quantization quantized =
        value.contraction()->quantized[side].value_or(ir::Quantization{});
    const int shift = operands[side].type() == DType::U8 ? kToSigned : 0;
    const std::optional<double> known = quantized.zero == ir::kAbsent
                                            ? static_cast<double>(quantized.zero_code)
                                            : uniform_value(operands[quantized.zero]);
    if (known == shift) return std::nullopt;
    if (known) return builder.number(DType::I32, *known - shift, shape);
    // Spread before it is widened, or that would be a kernel of its own.
    const Tensor spread = broadcast(along_channels(operands[quantized.zero], value), shape);
    return builder.add(ir::Map{ir::ScalarOp::Cast}, {spread}, DType::I32, shape) - shift;
  }

  // The sum of (a - p) (b - q) is that of a b, less p times that of b, less q times that of a - p.
  Tensor integer_sums(const ir::Value& value, const std::vector<Tensor>& operands) {
    const Tensor a = made_signed(operands[0]);
    const Tensor b = made_signed(operands[1]);
    const std::optional<Tensor> p = zero_of(value, operands, 0, value.shape);
    if (p && value.as<ir::Conv>()) {
      const Tensor totals = sum(cast(b, DType::I32), ir::axis_range(1, b.rank()));
      return convolve_padded(value, a, b, zero_of(value, operands, 0, {}).value_or(*p)) -
             *p * along_channels(reshape(totals, {b.extent(0)}), value);
    }
    const int depth = value.rank() - 1;
    Tensor sums = contract_as(value, {DType::I32}, {a, b}, DType::I32);
    if (p) sums = sums - *p * sum(cast(without_repeats(b, depth - 1), DType::I32), {depth - 1});
    if (const std::optional<Tensor> q = zero_of(value, operands, 1, value.shape)) {
      const std::optional<Tensor> each = zero_of(value, operands, 0, a.shape());
      const Tensor wide = cast(a, DType::I32);
      sums = sums - *q * sum(each ? wide - *each : wide, {depth});
    }
    return sums;
  }

  // A convolution pads with zeros, so another zero point has to be put around its input first.
  static Tensor convolve_padded(const ir::Value& value, Tensor x, Tensor filters, Tensor zero) {
    std::vector<ir::Window> windows = value.as<ir::Conv>()->windows;
    ir::Shape before(2);
    ir::Shape shape = x.shape();
    for (ir::Window& window : windows) {
      const auto axis = static_cast<int>(before.size());
      before.push_back(std::exchange(window.pad_before, 0));
      const ir::Size reach = (value.shape[axis] - 1) * window.stride +
                             (filters.extent(axis) - 1) * window.dilation + 1;
      shape[axis] = larger(reach, shape[axis] + before.back());
    }
    const std::optional<double> known = zero.value().number();
    const Tensor padded = pad(x, before, shape, known ? like(x, *known) : cast(zero, DType::I8));
    return x.builder().add(ir::Conv{{DType::I32}, windows}, {padded, filters}, DType::I32,
                           value.shape);
  }

  const ir::Graph& graph_;
  std::map<ir::ValueId, Tensor> signed_;
};

}  // namespace

bool has_byte_operands(Tensor contraction, Card card) {
  const ir::Value& value = contraction.value();
  const auto& [left, right] = value.contraction()->quantized;
  if (!left || !right || left->block != 0 || right->block != 0) return false;
  const Tensor a = contraction.operand(0);
  const Tensor b = contraction.operand(1);
  const auto is_zero = [&](const ir::Quantization& side, double code) {
    return side.zero == ir::kAbsent ? static_cast<double>(side.zero_code) == code
                                    : uniform_value(contraction.operand(side.zero)) == code;
  };
  const auto is_integer = [](Tensor x) { return x.type() == DType::I8 || x.type() == DType::U8; };
  const bool are_integers = is_integer(a) && is_integer(b) && card.architecture >= kFirstWithInt8;
  const ir::Size channels = value.shape[value.channel_axis()];
  if (const auto* conv = value.as<ir::Conv>()) {
    const ir::Size depth = element_count(std::span(b.shape()).subspan(1));
    // Without our own kernel, floats are the surer way to tensor cores.
    return are_integers && card.has_mma_for(DType::I8) && conv->groups == 1 &&
           conv->windows.size() <= 2 && depth.is_static() &&
           is_multiple(b.extent(1), kDepthMultiple) && is_multiple(channels, kByteColumnMultiple) &&
           is_zero(*right, b.type() == DType::U8 ? kToSigned : 0) &&
           (value.type != DType::I32 || depth.sample() <= kMaxExactDepth);
  }
  if (!is_multiple(a.shape().back(), kDepthMultiple)) return false;
  if (are_integers) return is_multiple(channels, kByteColumnMultiple);
  return is_float8(a.type()) && is_float8(b.type()) && card.architecture >= kFirstWithFloat8 &&
         (a.type() == DType::F8E4M3 || b.type() == DType::F8E4M3) && is_zero(*left, 0) &&
         is_zero(*right, 0) && is_multiple(channels, kDepthMultiple);
}

void multiply_bytes(ir::Graph& graph) {
  const auto has_codes = [](const ir::Value& value) {
    return value.contraction() && value.contraction()->quantized[0];
  };
  rewrite_where(graph, has_codes, ByteContractions(graph));
}

void lay_out_bytes(ir::Graph& graph) {
  const auto is_of_bytes = [&](const ir::Value& value) {
    return value.as<ir::MatMul>() && byte_size(graph[value.operands[0]].type) == 1;
  };
  rewrite_where(
      graph, is_of_bytes, [&](ir::Builder& builder, ir::ValueId id, const auto& operands) {
        const Tensor b = operands[1];
        plan::Order by_column = plan::row_major(b.rank());
        std::swap(by_column[b.rank() - 2], by_column.back());
        const Tensor columns = laid_out(without_repeats(b, b.rank() - 2), by_column);
        return builder.add(graph[id].primitive, {operands[0], broadcast(columns, b.shape())},
                           graph[id].type, graph[id].shape);
      });
}

}  // namespace strobe::cuda

#include "plan/passes/narrow_weights.h"

#include <algorithm>
#include <bit>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"

namespace strobe::plan {
namespace {

using ir::Tensor;

// The block of weights that have none. Their scales are repeated, and are then 3% of the codes.
constexpr int64_t kLongestBlock = 256;

bool is_narrow_weight(const ir::Graph& graph, const ir::Value& codes) {
  const ir::Value* source = &codes;
  while (source->plain_view() != nullptr || source->as<ir::Merge>() || source->as<ir::Unpack>())
    source = &graph[source->operands[0]];
  return (bit_width(codes.type) == 4 || is_float8(codes.type)) && source->as<ir::Constant>() &&
         std::ranges::all_of(codes.shape, &ir::Size::is_static);
}

// Row-major in a buffer of its own once it is folded, where a view would be copied in each Run.
Tensor stored_densely(Tensor x) {
  return reshape(reshape(x, {element_count(x.shape())}), x.shape());
}

// The bytes of these codes, column by column. Signed integers become unsigned, by adding 8.
Tensor bytes_by_column(Tensor codes) {
  const int rank = codes.rank();
  const ir::Shape shape{codes.extent(rank - 1), codes.extent(rank - 2)};
  const ir::View* moved = codes.value().plain_view();
  const Tensor source = moved != nullptr ? codes.operand(0) : codes;
  ir::IndexMap by_column(rank);
  by_column[rank - 1] = ir::Affine::of_axis(0);
  by_column[rank - 2] = ir::Affine::of_axis(1);
  const ir::IndexMap map =
      compose(moved != nullptr ? moved->map : identity_map(codes.shape()), by_column);
  if (is_float8(codes.type())) return stored_densely(view(source, map, shape));

  const ir::Affine address = compose(row_major_address(source.shape()), map);
  const Tensor bytes = reshape(source.operand(0), {element_count(source.operand(0).shape())});
  const bool is_signed = codes.type() == DType::I4;
  if (!is_signed && same(address, row_major_address(shape)) &&
      same(bytes.extent(0) * 2, element_count(shape))) {
    return bytes;
  }
  const auto in_order = [&](Tensor pairs) {
    return starts_high(codes.type()) ? flip(pairs, pairs.rank() - 1) : pairs;
  };
  const Tensor fields =
      reshape(cast(in_order(unpack_bits(bytes, 4)), DType::U8), {bytes.extent(0) * 2});
  const Tensor pairs =
      cast(in_order(reshape(view(fields, {address}, shape), {shape[0], floor_div(shape[1], 2), 2})),
           DType::I32);
  const Tensor joined = slice(pairs, 2, 0, 1) + slice(pairs, 2, 1, 1) * 16;
  return cast(is_signed ? binary(ir::ScalarOp::BitXor, joined, 0x88) : joined, DType::U8);
}

}  // namespace

std::optional<Tensor> with_blocked_weights(Tensor contraction) {
  const ir::Value& value = contraction.value();
  const ir::Quantization* given = value.as<ir::MatMul>() ? value.quantized_weights() : nullptr;
  if (given == nullptr || given->scale == ir::kAbsent) return std::nullopt;
  const Tensor codes = contraction.operand(1);
  const Tensor source = codes.value().plain_view() != nullptr ? codes.operand(0) : codes;
  const bool are_floats = is_float(codes.type());
  const ir::Size columns = codes.shape().back();
  const ir::Size extent = codes.extent(codes.rank() - 2);
  if (!is_narrow_weight(codes.builder().graph(), source.value()) || !extent.is_static() ||
      !columns.is_static() || (!is_float8(codes.type()) && !source.value().as<ir::Unpack>()) ||
      contraction.operand(given->scale).type() != value.type) {
    return std::nullopt;
  }
  const int64_t depth = extent.sample();
  const int64_t block = given->block > 0 ? given->block : std::min(depth & -depth, kLongestBlock);
  if (block < 16 || !std::has_single_bit(static_cast<uint64_t>(block)) || depth % block != 0)
    return std::nullopt;

  const auto by_block = [&](Tensor parameter) {
    if (parameter.rank() == 1) parameter = insert_axis(parameter, 1);
    return stored_densely(broadcast(parameter, {columns, depth / block}));
  };
  const DType type = codes.type() == DType::I4 ? DType::U4 : codes.type();
  const Tensor weights = transpose(unpack(bytes_by_column(codes), type, {columns, depth}), {1, 0});
  std::vector operands{contraction.operand(0), broadcast(weights, codes.shape()),
                       by_block(contraction.operand(given->scale))};
  ir::Contraction parts{value.contraction()->accumulator};
  ir::Quantization& taken =
      parts.quantized[1].emplace(ir::Quantization{.scale = 2,
                                                  .zero_code = are_floats ? 0 : 8,
                                                  .block = block,
                                                  .allows_bytes = given->allows_bytes});
  const Tensor zero =
      given->zero != ir::kAbsent
          ? contraction.operand(given->zero)
          : codes.builder().number(value.type, static_cast<double>(given->zero_code));
  const int offset = codes.type() == DType::I4 ? 8 : 0;
  if (uniform_value(zero) != static_cast<double>(taken.zero_code - offset)) {
    if (are_floats) return std::nullopt;
    taken.zero = 3;
    operands.push_back(by_block(zero + offset));
  }
  return contract_as(value, parts, operands, value.type);
}

void gather_codes(ir::Graph& graph) {
  const auto table_of = [&](const ir::Value& value) -> const ir::Value& {
    const ir::Value& source = graph[value.operands[0]];
    const bool is_narrowed = source.is_map(ir::ScalarOp::Cast) && !source.as<ir::Map>()->rounds;
    return is_narrowed ? graph[source.operands[0]] : source;
  };
  const auto picks_rows = [&](const ir::Value& value) {
    const auto* gather = value.as<ir::Gather>();
    if (gather == nullptr) return false;
    const ir::Value& table = table_of(value);
    if (!table.as<ir::Dequantize>() || table.as<ir::Dequantize>()->block != 0 || table.rank() != 2)
      return false;
    const ir::Value& codes = graph[table.operands[0]];
    const ir::View* indices = graph[value.operands[1]].plain_view();
    return is_narrow_weight(graph, codes) && gather->axes == std::vector{0} &&
           gather->map[1].plain_axis() == value.rank() - 1 &&
           same(value.shape.back(), table.shape[1]) && indices != nullptr &&
           !uses(indices->map, value.rank() - 1) &&
           (is_float8(codes.type) || (codes.as<ir::Unpack>() && table.shape[1].sample() % 2 == 0));
  };
  rewrite_where(graph, picks_rows,
                [&](ir::Builder& builder, ir::ValueId id, const std::vector<Tensor>& operands) {
                  const ir::Value& value = graph[id];
                  const ir::Value& table = table_of(value);
                  const int last = value.rank() - 1;
                  const Tensor indices = squeeze(slice(operands[1], last, 0, 1), {last});
                  std::vector<Tensor> rows;
                  for (const ir::ValueId operand : table.operands) {
                    const Tensor whole = builder.rewritten(operand);
                    if (rows.empty() && whole.value().as<ir::Unpack>()) {
                      const Tensor bytes =
                          reshape(whole.operand(0), {table.shape[0], floor_div(table.shape[1], 2)});
                      rows.push_back(unpack(take(bytes, indices, 0), whole.type(), value.shape));
                    } else if (rows.empty() || (whole.rank() == 2 && !whole.extent(0).is(1))) {
                      rows.push_back(take(whole, indices, 0));
                    } else {
                      rows.push_back(whole.rank() == 2 ? squeeze(whole, {0}) : whole);
                    }
                  }
                  ir::Origins origins = value.origins;
                  ir::unite(origins, table.origins);
                  builder.set_origins(origins);
                  return narrow(builder.add(table.primitive, rows, table.type, value.shape),
                                value.type);
                });
}

}  // namespace strobe::plan

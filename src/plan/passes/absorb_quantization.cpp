#include <algorithm>
#include <bit>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "ir/quantization.h"
#include "plan/passes/exact_in_floats.h"
#include "plan/passes/narrow_weights.h"
#include "plan/passes/passes.h"
#include "plan/placement/layout.h"

namespace strobe::plan {
namespace {

using ir::Tensor;
using enum ir::Dequantize::Operand;

// What holds an element once it is unpacked.
DType unpacked_type(DType type) {
  if (bit_width(type) >= 8) return type;
  if (is_float4(type)) return DType::F32;
  return type == DType::I4 ? DType::I8 : DType::U8;
}

Tensor expand_unpack(Tensor bytes, const ir::Value& value) {
  const Tensor vector = reshape(bytes, {element_count(bytes.shape())});
  Tensor fields = is_float(value.type) ? unpack_numbers(vector, value.type)
                                       : unpack_bits(vector, bit_width(value.type));
  if (value.type == DType::I4) fields = binary(ir::ScalarOp::BitXor, fields, 8) - 8;
  const Tensor all =
      reshape(cast(fields, unpacked_type(value.type)), {element_count(fields.shape())});
  return reshape(slice(all, 0, 0, element_count(value.shape)), value.shape);
}

// In f32, whatever its type. Codes that are stored anyway are read back, which spares storing the
// floats that they were made from too.
Tensor expand_dequantize(ir::Builder& builder, const ir::Value& value, bool is_stored) {
  const ir::Dequantize& blocks = *value.as<ir::Dequantize>();
  const auto spread = [&](int position) {
    const Tensor parameter = builder.rewritten(value.operands[position]);
    if (blocks.block == 0 || parameter.rank() == 0) return parameter;
    return repeat_blocks(parameter, blocks.axis, blocks.block, value.shape[blocks.axis]);
  };
  const Tensor centred =
      less_zero_point(builder.rewritten(value.operands[Codes]), spread(Zero), is_stored);
  return value.operands.size() > Scale ? centred * cast(spread(Scale), DType::F32) : centred;
}

// For each value, whether it is codes that go through memory: because something other than a map
// reads them, dequantised or not, or because they wait there for a later contraction's result.
std::vector<bool> stored_codes(const ir::Graph& graph) {
  std::vector<bool> is_stored(graph.size());
  // The latest contraction whose result each value is a function of, element by element.
  std::vector<ValueId> sources(graph.size(), kAbsent);
  for (ValueId id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    const bool is_map = value.as<ir::Map>() || value.as<ir::Dequantize>();
    if (value.contraction()) sources[id] = id;
    for (const ValueId operand : value.operands) {
      if (is_map) sources[id] = std::max(sources[id], sources[operand]);
    }
    for (const ValueId operand : value.operands) {
      if (is_map && (sources[operand] == sources[id] || sources[operand] == kAbsent)) continue;
      const bool is_real = graph[operand].as<ir::Dequantize>() != nullptr;
      is_stored[is_real ? graph[operand].operands[Codes] : operand] = true;
    }
  }
  return is_stored;
}

// An operand of a contraction that is a Dequantize, perhaps narrowed and then viewed.
struct Dequantized {
  const ir::Value* source;
  IndexMap map;
  Shape shape;
};

std::optional<Dequantized> dequantized(const ir::Graph& graph, ValueId id) {
  const ir::Value& operand = graph[id];
  const ir::View* moved = operand.plain_view();
  const ir::Value* source = moved != nullptr ? &graph[operand.operands[0]] : &operand;
  if (source->is_map(ir::ScalarOp::Cast) && !source->as<ir::Map>()->rounds)
    source = &graph[source->operands[0]];
  if (!source->as<ir::Dequantize>()) return std::nullopt;
  return Dequantized{source, moved ? moved->map : identity_map(operand.shape), operand.shape};
}

// Builds a contraction of the codes behind its operands.
class TypedContraction {
 public:
  TypedContraction(const ir::Graph& graph, const ir::Value& value, std::vector<Tensor> operands,
                   const RoundsToBytes& rounds)
      : graph_(graph),
        rounds_(rounds),
        value_(value),
        parts_(*value.contraction()),
        operands_(std::move(operands)) {}

  // Nothing if a scale or zero point varies in a way that a Quantization cannot say.
  std::optional<Tensor> build(const std::array<std::optional<Dequantized>, 2>& sides) {
    const auto has_integers = [&](const std::optional<Dequantized>& side) {
      return side && side->source->as<ir::Dequantize>()->block == 0 &&
             byte_size(graph_[side->source->operands[Codes]].type) == 1 &&
             !is_float(graph_[side->source->operands[Codes]].type);
    };
    if (std::ranges::all_of(sides, has_integers)) parts_.accumulator = DType::I32;
    for (const int position : {0, 1}) {
      const std::optional<Dequantized>& side = sides[position];
      if (side && !absorb(*side, position)) return std::nullopt;
    }
    return contract_as(value_, parts_, operands_, value_.type);
  }

 private:
  Tensor now(ValueId id) const { return operands_[0].builder().rewritten(id); }

  bool absorb(const Dequantized& side, int position) {
    for (int axis = 0; position == 1 && value_.as<ir::MatMul>() && axis < value_.rank() - 2;
         ++axis) {
      if (uses(side.map, axis)) return false;
    }
    const std::vector<ValueId>& given = side.source->operands;
    ir::Quantization& quantized = parts_.quantized[position].emplace();
    quantized.block = side.source->as<ir::Dequantize>()->block;
    quantized.allows_bytes = side.source->as<ir::Dequantize>()->allows_bytes && rounds_ &&
                             rounds_(graph_[given[Codes]].type, quantized.block);
    const auto add = [&](Tensor parameter, int& place) {
      const std::optional<Tensor> arranged = by_channel(parameter, side, position);
      place = static_cast<int>(operands_.size());
      if (arranged) operands_.push_back(*arranged);
      return arranged.has_value();
    };
    const bool is_scaled = given.size() > Scale;
    if (is_scaled && !add(now(given[Scale]), quantized.scale)) return false;
    Tensor zero = now(given[Zero]);
    if (zero.value().as<ir::Literal>() && !is_float(zero.type())) {
      quantized.zero_code = zero.value().as<ir::Literal>()->value.integer;
    } else if (zero.value().number() != 0) {
      if (is_scaled && is_float(parts_.accumulator)) zero = cast(zero, graph_[given[Scale]].type);
      if (!add(zero, quantized.zero)) return false;
    }
    const ir::Value& codes = graph_[given[Codes]];
    const Tensor kept = codes.as<ir::Unpack>()
                            ? unpack(now(codes.operands[0]), codes.type, codes.shape)
                            : now(given[Codes]);
    operands_[position] = view(kept, side.map, side.shape);
    return true;
  }

  std::optional<Tensor> by_channel(Tensor parameter, const Dequantized& side, int position) const {
    const int block_axis = side.source->as<ir::Dequantize>()->axis;
    const int64_t block = side.source->as<ir::Dequantize>()->block;
    const int channel = value_.as<ir::Conv>() ? 0 : value_.rank() - 1;
    const int skipped = side.source->rank() - parameter.rank();
    IndexMap map(parameter.rank());
    Shape shape;
    for (int axis = 0; axis < parameter.rank(); ++axis) {
      const Affine& index = side.map[skipped + axis];
      const bool is_blocked = block > 0 && axis == block_axis;
      if (!is_blocked && parameter.extent(axis).is(1)) continue;
      if (position == 0 || index.plain_axis() != channel - (is_blocked ? 1 : 0))
        return std::nullopt;
      map[axis] = Affine::of_axis(is_blocked ? 1 : 0);
      if (shape.empty()) shape = {side.shape[channel]};
      if (is_blocked) shape.push_back(ceil_div(side.shape[channel - 1], block));
    }
    return view(parameter, map, shape);
  }

  const ir::Graph& graph_;
  const RoundsToBytes& rounds_;
  const ir::Value& value_;
  ir::Contraction parts_;
  std::vector<Tensor> operands_;
};

std::optional<Tensor> rewrite_contraction(const ir::Graph& graph, const ir::Value& value,
                                          const std::vector<Tensor>& operands,
                                          const TakesQuantized& takes,
                                          const RoundsToBytes& rounds) {
  const std::array sides{dequantized(graph, value.operands[0]),
                         dequantized(graph, value.operands[1])};
  const auto& [a, b] = sides;
  if (!a && !b) return std::nullopt;
  const std::optional<Tensor> typed = TypedContraction(graph, value, operands, rounds).build(sides);
  if (typed && takes(*typed)) return typed;
  if (b && value.type != DType::I32) {
    const std::optional<Tensor> of_floats =
        a ? TypedContraction(graph, value, operands, rounds).build({std::nullopt, b}) : typed;
    const std::optional<Tensor> blocked =
        of_floats ? with_blocked_weights(*of_floats) : std::nullopt;
    if (blocked && takes(*blocked)) return blocked;
  }
  if (!a || !b || value.type != DType::I32) return std::nullopt;
  ir::Builder& builder = operands[0].builder();
  const auto centred = [&](const Dequantized& side) {
    return Centred{view(expand_dequantize(builder, *side.source, false), side.map, side.shape),
                   builder.rewritten(side.source->operands[Zero])};
  };
  const Centred left = centred(*a);
  return exact_in_floats(value, left, centred(*b));
}

}  // namespace

bool has_blocked_weights(Tensor contraction) {
  const ir::Value& value = contraction.value();
  const auto& [left, right] = value.contraction()->quantized;
  if (!value.as<ir::MatMul>() || left || !right || right->scale == kAbsent) return false;
  const Tensor codes = contraction.operand(1);
  const ir::View* moved = codes.value().plain_view();
  const Size depth = codes.extent(codes.rank() - 2);
  if (moved == nullptr || !codes.operand(0).value().as<ir::Unpack>() || codes.type() == DType::I4 ||
      right->block < 16 || !std::has_single_bit(static_cast<uint64_t>(right->block)) ||
      !depth.is_static() || depth.sample() % right->block != 0) {
    return false;
  }
  Affine by_column = Affine::of_axis(codes.rank() - 2);
  if (!codes.shape().back().is(1)) by_column.set_stride(codes.rank() - 1, depth);
  const auto is_by_block = [&](int position) {
    return contraction.operand(position).rank() == 2 &&
           contraction.operand(position).type() == value.type;
  };
  const bool are_floats = is_float(codes.type());
  const int middle = are_floats ? 0 : 1 << (bit_width(codes.type()) - 1);
  return same(compose(row_major_address(codes.operand(0).shape()), moved->map), by_column) &&
         same(element_count(codes.operand(0).shape()), depth * codes.shape().back()) &&
         is_by_block(right->scale) &&
         (right->zero == kAbsent ? right->zero_code == middle
                                 : !are_floats && is_by_block(right->zero));
}

void absorb_quantization(ir::Graph& graph, const TakesQuantized& takes,
                         const RoundsToBytes& rounds) {
  const auto is_quantized = [](const ir::Value& value) {
    return value.as<ir::Dequantize>() || value.as<ir::Unpack>();
  };
  for (ir::Value& value : graph.values) {
    if (auto* experts = std::get_if<ir::Experts>(std::get_if<ir::Routine>(&value.primitive))) {
      experts->allows_bytes = experts->allows_bytes && experts->bits == 4 && rounds &&
                              rounds(DType::U4, experts->block);
    }
  }
  if (std::ranges::none_of(graph.values, is_quantized)) return;
  gather_codes(graph);
  const std::vector<bool> is_stored = stored_codes(graph);
  rewrite(graph,
          [&](ir::Builder& builder, ValueId id,
              const std::vector<Tensor>& operands) -> std::optional<Tensor> {
            const ir::Value& value = graph[id];
            if (value.contraction())
              return rewrite_contraction(graph, value, operands, takes, rounds);
            if (value.as<ir::Dequantize>())
              return cast(expand_dequantize(builder, value, is_stored[value.operands[Codes]]),
                          value.type);
            if (value.as<ir::Unpack>()) return expand_unpack(operands[0], value);
            return builder.add(value.primitive, operands, unpacked_type(value.type), value.shape);
          });
}

}  // namespace strobe::plan

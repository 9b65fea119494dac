#include "ir/checker.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/overloaded.h"
#include "ir/printer.h"

namespace strobe::ir {
namespace {

bool equal_shapes(const Value& a, const Value& b) {
  return std::ranges::equal(a.shape, b.shape, {}, &Size::sample, &Size::sample);
}

// Whether the map stays within the source on every axis but the exempt ones.
bool stays_inside(const IndexMap& map, const Value& result, const Value& source,
                  const std::vector<int>& exempt) {
  if (std::ssize(map) != source.rank()) return false;
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (std::ranges::count(exempt, axis) != 0) continue;
    int64_t low = map[axis].offset.sample();
    int64_t high = low;
    for (int i = 0; i < result.rank(); ++i) {
      const int64_t reach = map[axis].stride(i).sample() * (result.shape[i].sample() - 1);
      (reach < 0 ? low : high) += reach;
    }
    if (low < 0 || high >= source.shape[axis].sample()) return false;
  }
  return true;
}

// Lowerings build these directly, and a device trusts the shapes.
bool fits_routine(const Graph& graph, const Value& value, const Routine& routine) {
  const auto shape = [&](int position) -> const Shape& {
    return graph[value.operands.at(position)].shape;
  };
  const auto is = [&](int position, DType type, const Shape& expected) {
    return graph[value.operands.at(position)].type == type &&
           std::ranges::equal(shape(position), expected, {}, &Size::sample, &Size::sample);
  };
  const DType type = value.type;
  const Shape& out = value.shape;
  return std::visit(
      Overloaded{
          [&](const Scan&) { return is(0, type, out); },
          [&](const Sort&) {
            return is(0, graph[value.operands[0]].type, {out.at(0), shape(0).at(1)}) &&
                   out.at(1).sample() <= shape(0)[1].sample();
          },
          [&](const Scatter&) {
            const Size count = shape(Scatter::Positions).at(0);
            return is(Scatter::Base, type, out) && is(Scatter::Positions, DType::I64, {count}) &&
                   is(Scatter::Updates, type, {count, out.at(1)});
          },
          [&](const Append&) {
            const auto fits = [&](int position) {
              return is(position, type, {out.at(0), out.at(1), shape(position).at(2), out.at(3)});
            };
            return fits(Append::Past) && fits(Append::Rows) &&
                   is(Append::Starts, DType::I32, {out[0]}) &&
                   shape(Append::Rows)[2].sample() <= out[2].sample();
          },
          [&](const Experts& experts) {
            const DType real = graph[value.operands.at(Experts::Rows)].type;
            const Size depth = shape(Experts::Rows).at(1);
            const Size count = shape(Experts::Weights).at(0);
            if (!is(Experts::Choices, DType::I64, {out.at(0)})) return false;
            if (experts.bits == 0) return is(Experts::Weights, real, {count, out.at(1), depth});
            const Shape blocks{count, out.at(1), depth.sample() / experts.block};
            return is(Experts::Weights, DType::U8,
                      {count, out[1], depth.sample() * experts.bits / 8}) &&
                   is(Experts::Scales, real, blocks) &&
                   (graph[value.operands.at(Experts::Zeros)].is_empty() ||
                    is(Experts::Zeros, DType::F32, blocks));
          },
          [&](const LinearAttention&) {
            using enum LinearAttention::Operand;
            const auto fits = [&](int position, Size heads, Size size) {
              return is(position, DType::F32, {out.at(0), shape(Values).at(1), heads, size});
            };
            return is(State, type, out) && fits(Queries, shape(Queries).at(2), out.at(2)) &&
                   fits(Keys, shape(Keys).at(2), out[2]) && fits(Values, out[1], out.at(3)) &&
                   fits(Decays, out[1], shape(Decays).at(3)) &&
                   fits(Rates, out[1], shape(Rates).at(3));
          },
          [&](const Compact&) {
            return type == DType::I64 && out.size() == 1 && is(0, DType::Bool, {shape(0).at(0)});
          },
          [&](const Suppress&) {
            return is(Suppress::Boxes, DType::F32, {out.at(0), out.at(1), 4}) &&
                   is(Suppress::Candidates, DType::Bool, out) &&
                   is(Suppress::Threshold, DType::F32, {}) && is(Suppress::Limit, DType::I64, {});
          },
      },
      routine);
}

bool fits_attention(const Graph& graph, const Value& value) {
  using enum Attention::Operand;
  const auto operand = [&](int position) -> const Value& {
    return graph[value.operands.at(position)];
  };
  const int row = value.rank() - 2;
  const auto is = [&](int position, DType type, Size rows, Size columns) {
    const Value& given = operand(position);
    const bool may_repeat = position >= Bias;
    if (may_repeat && given.is_empty()) return true;
    if (given.rank() != value.rank() || given.type != type) return false;
    for (int axis = 0; axis <= row; ++axis) {
      const int64_t extent = given.shape[axis].sample();
      const int64_t wanted = (axis < row ? value.shape[axis] : rows).sample();
      const bool is_shared =
          position != Query && axis == row - 1 && extent > 0 && wanted % extent == 0;
      const bool repeats = may_repeat && extent == 1;
      if (extent != wanted && !is_shared && !repeats) return false;
    }
    return given.shape.back().sample() == columns.sample();
  };
  const Size rows = value.shape.at(row);
  const Size depth = operand(Query).shape.back();
  const Size keys = operand(Keys).shape.back();
  const DType cache = decodes(graph, value) ? operand(Values).type : value.type;
  const int64_t in_byte = cache == DType::U8 ? 2 : 1;
  return is(Query, value.type, rows, depth) && is(Keys, cache, depth.sample() / in_byte, keys) &&
         is(Values, cache, keys, value.shape.back().sample() / in_byte) &&
         is(Starts, DType::I32, 1, 1) &&
         is(Bias, arithmetic_type(value.type), value.as<Attention>()->counts_beyond ? 2 : rows,
            keys);
}

bool fits_contraction(const Graph& graph, const Value& value, const Contraction& contraction) {
  const auto operand = [&](int position) -> const Value& {
    return graph[value.operands.at(position)];
  };
  const auto is_factor = [&](int position) {
    return operand(position).rank() == value.rank() &&
           (contraction.quantized[position] ||
            arithmetic_type(operand(position).type) == contraction.accumulator);
  };
  const auto fits = [&](const Instruction& instruction) {
    const Load* load = instruction.as<Load>();
    if (load == nullptr) return true;
    const Value& given = operand(load->access.buffer);
    const Affine& address = load->access.address;
    const Size count = address.uses(kChannelAxis) ? value.shape[value.channel_axis()] : 1;
    return given.type == instruction.type &&
           (address.uses(kResultAxis) ? equal_shapes(given, value)
                                      : element_count(given.shape).sample() == count.sample());
  };
  return is_factor(0) && is_factor(1) && std::ranges::all_of(contraction.epilogue, fits);
}

bool is_well_formed(const Graph& graph, const Value& value) {
  const auto count = std::ssize(value.operands);
  const auto operand = [&](int position) -> const Value& {
    return graph[value.operands.at(position)];
  };
  const auto shaped_as_result = [&](int first) {
    return std::ranges::all_of(std::span(value.operands).subspan(first),
                               [&](ValueId id) { return equal_shapes(graph[id], value); });
  };
  const auto typed_as = [&](DType type, int first) {
    return std::ranges::all_of(std::span(value.operands).subspan(first),
                               [&](ValueId id) { return graph[id].type == type; });
  };
  return std::visit(
      Overloaded{
          [&](const View& view) {
            return count == (view.checked.empty() ? 1 : 2) && typed_as(value.type, 0) &&
                   shaped_as_result(1) && stays_inside(view.map, value, operand(0), view.checked);
          },
          [&](const Merge&) {
            return element_count(operand(0).shape).sample() == element_count(value.shape).sample();
          },
          [&](const Map& map) {
            if (count != operand_count(map.op) || !shaped_as_result(0)) return false;
            if (map.op != ScalarOp::Select) return typed_as(operand(0).type, 0);
            return operand(0).type == DType::Bool && typed_as(value.type, 1);
          },
          [&](const Reduce&) {
            return typed_as(value.type, 0) && operand(0).rank() == value.rank();
          },
          [&](const Gather& gather) {
            return count == 1 + std::ssize(gather.axes) && typed_as(DType::I64, 1) &&
                   shaped_as_result(1) && stays_inside(gather.map, value, operand(0), gather.axes);
          },
          [&](const Unpack&) {
            return typed_as(is_float8(value.type) ? value.type : DType::U8, 0) &&
                   element_count(value.shape).sample() * bit_width(value.type) <=
                       element_count(operand(0).shape).sample() * 8;
          },
          [&](const Dequantize&) { return count > 1 && equal_shapes(operand(0), value); },
          [&](const Check&) { return typed_as(DType::I64, 0) && shaped_as_result(0); },
          [&](const Routine& routine) { return fits_routine(graph, value, routine); },
          [&](const Recurrent& recurrent) {
            check(*recurrent.body);
            return count >= std::ssize(recurrent.body->outputs) + recurrent.sequences;
          },
          [&](const Part&) { return count == 1; },
          [&](const MatMul& matmul) { return fits_contraction(graph, value, matmul); },
          [&](const Conv& conv) { return fits_contraction(graph, value, conv); },
          [&](const Attention&) { return fits_attention(graph, value); },
          [&](const auto&) { return count == 0; },
      },
      value.primitive);
}

}  // namespace

void check(const Graph& graph) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const bool ordered =
        std::ranges::all_of(value.operands, [&](ValueId operand) { return operand < id; });
    if (!ordered || !is_well_formed(graph, value)) {
      fail("internal error: value %{} is malformed; please report it with the model{}", id,
           print(value.origins, graph.nodes));
    }
  }
}

}  // namespace strobe::ir

#include "ir/body.h"

namespace strobe::ir {
namespace {

int round_to(Body& body, int from, DType type) {
  return append_cast(body, append_cast(body, from, type), arithmetic_type(type));
}

int wrapped(Body& body, Instruction instruction, DType type) {
  const int result = append(body, std::move(instruction));
  return is_float(type) ? result : round_to(body, result, type);
}

}  // namespace

std::span<const Bound> bounds_of(const Instruction& instruction) {
  if (const auto* load = instruction.as<Load>()) return load->bounds;
  if (const auto* choose = instruction.as<Choose>()) return choose->bounds;
  return {};
}

int append(Body& body, Instruction instruction) {
  body.push_back(std::move(instruction));
  return static_cast<int>(body.size()) - 1;
}

int append_cast(Body& body, int from, DType type) {
  return body[from].type == type ? from : append(body, {Map{ScalarOp::Cast}, {from}, type});
}

int append_load(Body& body, Load load, DType type, std::vector<int> indices) {
  const int loaded = append(body, {std::move(load), std::move(indices), type});
  return append_cast(body, loaded, arithmetic_type(type));
}

int append_map(Body& body, const Map& map, std::vector<int> operands, DType type) {
  if (map.op != ScalarOp::Cast)
    return wrapped(body, {map, std::move(operands), arithmetic_type(type)}, type);
  const int converted = append_cast(body, operands[0], arithmetic_type(type));
  return map.rounds ? round_to(body, converted, type) : converted;
}

int append_reduction(Body& body, ScalarOp op, int operand, DType type) {
  return wrapped(body, {Reduction{op}, {operand}, arithmetic_type(type)}, type);
}

}  // namespace strobe::ir

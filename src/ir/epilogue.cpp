#include "ir/epilogue.h"

#include <algorithm>
#include <cmath>

namespace strobe::ir {
namespace {

// The next map after instruction `from`, other than one that widens a load, or else the end.
int next_map(const Epilogue& epilogue, int from) {
  const auto is_map = [&](const Instruction& each) {
    const bool widens = each.operands.size() == 1 && epilogue[each.operands[0]].as<Load>();
    return each.as<Map>() && !widens;
  };
  return static_cast<int>(std::find_if(epilogue.begin() + from + 1, epilogue.end(), is_map) -
                          epilogue.begin());
}

bool add_clamp(LinearHead& head, ScalarOp op, double limit) {
  const auto bound = static_cast<float>(limit);
  if (bound != limit) return false;
  for (float* end : {&head.low, &head.high}) {
    *end = op == ScalarOp::Max ? std::max(*end, bound) : std::min(*end, bound);
  }
  return true;
}

bool add_operation(LinearHead& head, ScalarOp op, const Instruction& other) {
  if (op == ScalarOp::Max || op == ScalarOp::Min)
    return other.as<Literal>() && add_clamp(head, op, other.as<Literal>()->value.real);
  const Load* load = other.as<Load>();
  if (load == nullptr || head.addend || head.clamps()) return false;
  std::optional<Access>* place = nullptr;
  if (load->access.address.uses(kChannelAxis) && !head.bias) {
    if (op == ScalarOp::Add) place = &head.bias;
    if (op == ScalarOp::Mul && !head.scale) place = &head.scale;
  } else if (load->access.address.uses(kResultAxis) && op == ScalarOp::Add) {
    place = &head.addend;
  }
  if (place != nullptr) *place = load->access;
  return place != nullptr;
}

}  // namespace

bool loads_only(const Epilogue& epilogue, DType type) {
  return std::ranges::all_of(epilogue, [&](const Instruction& instruction) {
    return !instruction.as<Load>() || instruction.type == type;
  });
}

std::vector<int> whole_operands(const Epilogue& epilogue) {
  std::vector<int> operands;
  for (const Instruction& instruction : epilogue) {
    const Load* load = instruction.as<Load>();
    if (load && load->access.address.uses(kResultAxis)) operands.push_back(load->access.buffer);
  }
  return operands;
}

Epilogue part_after(const Epilogue& epilogue, int last) {
  if (last + 1 == std::ssize(epilogue)) return {};
  Epilogue rest(epilogue.begin() + last, epilogue.end());
  rest[0] = epilogue[0];
  for (Instruction& instruction : rest) {
    for (int& operand : instruction.operands) operand -= last;
  }
  return rest;
}

LinearHead linear_head(const Epilogue& epilogue) {
  LinearHead head;
  if (epilogue.empty()) return head;
  std::vector<int> uses(epilogue.size());
  for (const Instruction& instruction : epilogue) {
    for (const int operand : instruction.operands) ++uses[operand];
  }
  int last = 0;
  while (uses[last] == 1 && is_float(epilogue[0].type)) {
    const int next = next_map(epilogue, last);
    const Instruction& map = epilogue[next];
    if (map.operands.size() != 2 || !add_operation(head, map.as<Map>()->op, epilogue[last + 1]))
      break;
    last = next;
  }
  head.rest = part_after(epilogue, last);
  return head;
}

Epilogue without_scale(const Epilogue& epilogue) {
  return linear_head(epilogue).scale ? part_after(epilogue, next_map(epilogue, 0)) : epilogue;
}

}  // namespace strobe::ir

#include "cpu/gemm/epilogue_parts.h"

#include <algorithm>

#include "cpu/elementwise/casts.h"
#include "cpu/elementwise/pipelines.h"

namespace strobe::cpu {
namespace {

using ir::ScalarOp;

// Shorter rows waste most of a vector. A kernel of its own takes them as one run.
constexpr int64_t kMinRestChannels = kBlock / 2;

// Goes along the maps at an epilogue's start, while each alone uses the one before.
class MapReader {
 public:
  explicit MapReader(const ir::Epilogue& epilogue) : epilogue_(epilogue), uses_(epilogue.size()) {
    for (const ir::Instruction& instruction : epilogue) {
      for (const int operand : instruction.operands) ++uses_[operand];
    }
  }

  bool take(ScalarOp op, DType type) {
    const bool fits = is(last_ + 1, op, {last_}) && epilogue_[last_ + 1].type == type;
    if (fits) ++last_;
    return fits;
  }

  // Gives the map's other operand, a literal or a load.
  const ir::Instruction* take_with(ScalarOp op, const auto& accepts) {
    const bool commutes = op == ScalarOp::Add || op == ScalarOp::Mul;
    const bool fits = is(last_ + 2, op, {last_, last_ + 1}) ||
                      (commutes && is(last_ + 2, op, {last_ + 1, last_}));
    if (!fits || !accepts(epilogue_[last_ + 1])) return nullptr;
    last_ += 2;
    return &epilogue_[last_ - 1];
  }

  std::optional<float> take_number(ScalarOp op) {
    const ir::Instruction* other =
        take_with(op, [](auto& each) { return each.template as<ir::Literal>(); });
    if (other == nullptr) return std::nullopt;
    return static_cast<float>(other->as<ir::Literal>()->value.real);
  }

  DType type() const { return epilogue_[last_].type; }

  ir::Epilogue rest() const {
    ir::Epilogue rest = part_after(epilogue_, last_);
    if (!rest.empty()) rest[0].type = type();
    return rest;
  }

 private:
  bool is(int index, ScalarOp op, const std::vector<int>& operands) const {
    if (index >= std::ssize(epilogue_) || uses_[last_] != 1) return false;
    const auto* map = epilogue_[index].as<ir::Map>();
    return map != nullptr && map->op == op && epilogue_[index].operands == operands;
  }

  const ir::Epilogue& epilogue_;
  std::vector<int> uses_;
  int last_ = 0;
};

bool is_load_along(const ir::Instruction& instruction, bool result, bool channels) {
  const auto* load = instruction.as<ir::Load>();
  return load != nullptr && load->access.address.uses(ir::kResultAxis) == result &&
         load->access.address.uses(ir::kChannelAxis) == channels;
}

// Leaves in `epilogue` what is then done to floats. False if the integers go on.
bool cut_integers(ir::Epilogue& epilogue, DType result, EpilogueParts& parts) {
  parts.has_integer_sums = true;
  if (epilogue.empty()) return result == DType::I32;
  MapReader reader(epilogue);
  const auto is_vector = [](const ir::Instruction& each) {
    return is_load_along(each, false, true);
  };
  if (const ir::Instruction* bias = reader.take_with(ScalarOp::Add, is_vector))
    parts.integer_bias = bias->as<ir::Load>()->access;
  const bool are_floats = reader.take(ScalarOp::Cast, DType::F32);
  const auto is_scalar = [&](const ir::Instruction& each) {
    return are_floats && (each.as<ir::Literal>() || is_load_along(each, false, false));
  };
  if (const ir::Instruction* factor = reader.take_with(ScalarOp::Mul, is_scalar))
    parts.factor = *factor;
  epilogue = reader.rest();
  return are_floats ? result != DType::I32 : epilogue.empty() && result == DType::I32;
}

void cut_head(ir::Epilogue& epilogue, EpilogueParts& parts) {
  ir::LinearHead head = linear_head(epilogue);
  const auto suits = [&](const ir::Instruction& each) {
    return !each.as<ir::Load>() || each.type == DType::F32 ||
           (each.type == DType::BF16 && is_load_along(each, true, false));
  };
  const size_t length = epilogue.size() - std::max<size_t>(head.rest.size(), 1);
  if (epilogue.empty() || !std::ranges::all_of(std::span(epilogue).first(length), suits) ||
      (parts.factor && head.scale)) {
    return;
  }
  epilogue = std::exchange(head.rest, {});
  parts.head = std::move(head);
}

void cut_steps(ir::Epilogue& epilogue, EpilogueParts& parts) {
  MapReader reader(epilogue);
  const float size = reader.take_number(ScalarOp::Div).value_or(1);
  const bool is_divisor = size > kMinDivisor && size < kMaxDivisor;
  if (!is_divisor || !reader.take(ScalarOp::Round, DType::F32)) return;
  const float low = reader.take_number(ScalarOp::Max).value_or(-kInfinity);
  const float high = reader.take_number(ScalarOp::Min).value_or(kInfinity);
  const auto is_small_and_whole = [](float x) { return std::abs(x) < 256 && x == std::floor(x); };
  const ir::Epilogue rest = reader.rest();
  const auto is_load = [](const ir::Instruction& each) { return each.as<ir::Load>() != nullptr; };
  if (!is_small_and_whole(low) || !is_small_and_whole(high) || low > high || high - low > 255 ||
      std::ranges::any_of(rest, is_load)) {
    return;
  }
  parts.steps = {size, static_cast<int>(low), static_cast<int>(high)};
  epilogue = rest;
}

}  // namespace

std::optional<EpilogueParts> cut_epilogue(const ir::Epilogue& epilogue, DType sums, DType result) {
  EpilogueParts parts;
  ir::Epilogue rest = epilogue;
  if (sums == DType::I32 && !cut_integers(rest, result, parts)) return std::nullopt;
  if (result == DType::I32) return sums == DType::I32 ? std::optional(parts) : std::nullopt;
  if (result != DType::F32 && !is_narrow(result)) return std::nullopt;
  cut_head(rest, parts);
  if (!is_float(result) && !rest.empty()) cut_steps(rest, parts);
  if (rest.empty() && (result == DType::F32 || result == DType::BF16)) return parts;
  if (rest.empty()) append(rest, {ir::Reduction{ScalarOp::Add}, {}, DType::F32});
  int last = append_cast(rest, static_cast<int>(rest.size()) - 1, result);
  join_casts(rest, {&last});
  rest.resize(last + 1);
  parts.rest = std::move(rest);
  return parts;
}

std::vector<Operation> operations_of(const ir::Epilogue& rest) {
  std::vector<Operation> operations;
  operations.reserve(rest.size() + 1);
  for (const ir::Instruction& instruction : rest) {
    Operation& operation = operations.emplace_back(
        Operation{Operation::Kind::Load, instruction.operands, instruction.type});
    if (const auto* map = instruction.as<ir::Map>())
      operation.kind = Operation::Kind::Map, operation.op = map->op;
    if (const auto* literal = instruction.as<ir::Literal>()) {
      operation.kind = Operation::Kind::Literal;
      write_scalar(instruction.type, literal->value, operation.block.data());
    }
  }
  operations.push_back({Operation::Kind::Store, {static_cast<int>(rest.size()) - 1}});
  mark_piped(operations);
  return operations;
}

bool takes_epilogue(const plan::EpilogueForm& form) {
  const ir::Value& contraction = form.contraction;
  // Unless a step needs floats from memory, what is stored should have as few bits as it can.
  const auto is_byte = [](const ir::Instruction& each) {
    return each.as<ir::Map>() && byte_size(each.type) == 1 && each.type != DType::Bool;
  };
  const bool widens = byte_size(form.result) > byte_size(contraction.type) ||
                      (is_float(form.result) && std::ranges::any_of(form.epilogue, is_byte));
  // Nor is a half rounded that a kernel would have gone on with in float.
  const bool rounds = is_float(form.result) && byte_size(form.result) < byte_size(contraction.type);
  if ((widens || rounds) && !form.is_stored_anyway) return false;
  const std::optional<EpilogueParts> parts =
      cut_epilogue(form.epilogue, contraction.contraction()->accumulator, form.result);
  if (!parts || parts->rest.empty()) return parts.has_value();
  const auto is_piped = [](const Operation& operation) {
    return operation.operands.empty()
               ? operation.type == DType::F32 || is_narrow(operation.type)
               : operation.kind == Operation::Kind::Store || operation.is_piped;
  };
  return (parts->steps ||
          contraction.shape[contraction.channel_axis()].sample() >= kMinRestChannels) &&
         std::ranges::all_of(operations_of(parts->rest), is_piped);
}

}  // namespace strobe::cpu

#include <algorithm>

#include "ptx/decode.h"
#include "ptx/functions.h"

namespace sim::ptx {
namespace {

constexpr Type kSingle{Type::kFloat, 32};

Register result_of(Builder& builder, const Statement& statement) {
  return builder.target(statement.operand(0).word());
}

void assign(Builder& builder, Register target, Register value) {
  builder.compute(integer_function("mov").compute, {}, target, {value});
}

Register apply(Builder& builder, std::string_view name, Type type, const Sources& sources) {
  const Compute function = float_function(name, type).compute;
  return builder.compute(function, type, builder.temporary(), sources).targets[0];
}

Rounding take_rounding(Statement& statement) {
  if (statement.take("rz")) return Rounding::kTowardZero;
  if (statement.take("rm")) return Rounding::kDown;
  if (statement.take("rp")) return Rounding::kUp;
  statement.take("rn");
  return Rounding::kNearest;
}

// The opcode, with whichever of these modifiers it has.
std::string take_name(Statement& statement, std::initializer_list<std::string_view> modifiers) {
  std::string name(statement.opcode);
  for (const std::string_view modifier : modifiers) {
    if (statement.take(modifier)) name.append(".").append(modifier);
  }
  return name;
}

Register float_source(Builder& builder, const Operand& operand, Type type, bool flushes) {
  const Register value = builder.source(operand, type);
  return flushes && type == kSingle ? apply(builder, "ftz", type, {value}) : value;
}

void finish_float(Builder& builder, Register result, Type type, bool flushes, bool saturates) {
  if (flushes && type == kSingle) {
    builder.compute(float_function("ftz", type).compute, type, result, {result});
  }
  if (saturates) builder.compute(float_function("sat", type).compute, type, result, {result});
}

void decode_float(Builder& builder, Statement& statement) {
  const Type type = statement.type();
  if (statement.opcode == "mad") statement.opcode = "fma";
  std::string name = take_name(statement, {"approx", "full", "NaN"});
  if (type != kSingle && statement.take("ftz")) name += ".ftz";
  const Function& function = float_function(name, type);
  const bool flushes = statement.take("ftz");
  statement.require_operands(1 + function.arity);
  Sources sources{};
  for (int i = 0; i < function.arity; ++i) {
    sources[i] = float_source(builder, statement.operand(1 + i), type, flushes);
  }
  const Register result = result_of(builder, statement);
  builder.compute(function.compute, type, result, sources).rounding = take_rounding(statement);
  finish_float(builder, result, type, flushes, statement.take("sat"));
}

void decode_integer(Builder& builder, Statement& statement) {
  const Function& function = integer_function(
      take_name(statement, {"lo", "hi", "wide", "l", "r", "wrap", "clamp", "shiftamt"}));
  statement.require_operands(1 + function.arity);
  Sources sources{};
  for (int i = 0; i < function.arity; ++i) {
    const bool selects = function.name == "selp" && i == 2;
    sources[i] = builder.source(statement.operand(1 + i),
                                selects ? Type{Type::kPredicate, 1} : statement.type());
  }
  builder.compute(function.compute, statement.type(), result_of(builder, statement), sources);
}

void decode_dot_product(Builder& builder, Statement& statement) {
  statement.require_operands(4);
  const auto is_signed = [&](size_t index) { return statement.type(index).is_signed() ? 1U : 0U; };
  builder.compute(
      integer_function(take_name(statement, {"lo", "hi"})).compute, statement.type(),
      result_of(builder, statement),
      {builder.source(statement.operand(1)), builder.source(statement.operand(2)),
       builder.source(statement.operand(3)), builder.literal(is_signed(0) | is_signed(1) << 1)});
}

// add, sub and mad, when they read or write the carry flag.
void decode_chained(Builder& builder, Statement& statement, bool writes_flag) {
  const Type type = statement.type();
  const bool subtracts = statement.opcode.starts_with("sub");
  const bool multiplies = statement.opcode.starts_with("mad");
  statement.require_operands(multiplies ? 4 : 3);
  Register a = builder.source(statement.operand(1));
  Register b = builder.source(statement.operand(2));
  if (multiplies) {
    a = builder.derive("mul." + std::string(statement.take_one({"lo", "hi"})), type, {a, b});
    b = builder.source(statement.operand(3));
  }
  const Register flag = builder.target(kCarryFlag);
  const Register incoming = statement.opcode.ends_with('c') ? flag : kZero;
  const std::string_view step = subtracts ? "sub" : "add";
  const Register total = builder.derive(step, type, {builder.derive(step, type, {a, b}), incoming});
  if (writes_flag) {
    assign(builder, flag, builder.derive(subtracts ? "borrow" : "carry", type, {a, b, incoming}));
  }
  assign(builder, result_of(builder, statement), total);
}

uint64_t take_relations(Statement& statement) {
  // Each name is at the position that is its set of relations.
  constexpr std::array<std::string_view, 15> kNames{"",    "lt",  "eq",  "le",  "gt",
                                                    "ne",  "ge",  "num", "nan", "ltu",
                                                    "equ", "leu", "gtu", "neu", "geu"};
  for (size_t relations = 1; relations < kNames.size(); ++relations) {
    if (statement.take(kNames[relations])) return relations;
  }
  if (statement.take("lo")) return kLess;
  if (statement.take("ls")) return kLess | kEqual;
  if (statement.take("hi")) return kGreater;
  if (statement.take("hs")) return kGreater | kEqual;
  throw Unsupported{"this comparison"};
}

void decode_setp(Builder& builder, Statement& statement) {
  const Type type = statement.type();
  const Compute compare =
      (type.is_float() ? float_function("compare", type) : integer_function("compare")).compute;
  const bool flushes = statement.take("ftz");
  const Sources sources{float_source(builder, statement.operand(1), type, flushes),
                        float_source(builder, statement.operand(2), type, flushes),
                        builder.literal(take_relations(statement))};
  const std::string_view combination = statement.take_one({"and", "or", "xor"});
  statement.require_operands(combination.empty() ? 3 : 4);
  const Register result = result_of(builder, statement);
  if (combination.empty()) {
    builder.compute(compare, type, result, sources);
    return;
  }
  const Register holds = builder.compute(compare, type, builder.temporary(), sources).targets[0];
  assign(builder, result,
         builder.derive(combination, {}, {holds, builder.source(statement.operand(3))}));
}

// Compares the operand's size with infinity.
void decode_testp(Builder& builder, Statement& statement) {
  const Type type = statement.type();
  uint64_t relations = 0;
  if (statement.take("finite")) relations = kLess;
  if (statement.take("infinite")) relations = kEqual;
  if (statement.take("number")) relations = kLess | kEqual;
  if (statement.take("notanumber")) relations = kUnordered;
  const Register size = apply(builder, "abs", type, {builder.source(statement.operand(1), type)});
  builder.compute(float_function("compare", type).compute, type, result_of(builder, statement),
                  {size, builder.source("0f7F800000", type), builder.literal(relations)});
}

// Puts `high` above the low `bits` of `low`.
void append(Builder& builder, Register target, Register low, Register high, int bits) {
  builder.compute(integer_function("append").compute, {Type::kBits, static_cast<uint8_t>(bits)},
                  target, {low, high, builder.literal(bits)});
}

void decode_mov(Builder& builder, Statement& statement) {
  statement.require_operands(2);
  const auto& targets = statement.operand(0).words;
  const auto& parts = statement.operand(1).words;
  const int bits = statement.type().bits / std::max(targets.size(), parts.size());
  if (targets.size() > 1) {
    const Register whole = builder.source(statement.operand(1));
    for (size_t i = 0; i < targets.size(); ++i) {
      builder.compute(integer_function("shr").compute, {}, builder.target(targets[i]),
                      {whole, builder.literal(i * bits)});
    }
  } else if (parts.size() > 1) {
    const Register result = result_of(builder, statement);
    for (size_t i = 1; i < parts.size(); ++i) {
      const Register low = i == 1 ? builder.source(parts[0]) : result;
      append(builder, result, low, builder.source(parts[i]), i * bits);
    }
  } else {
    decode_integer(builder, statement);
  }
}

void convert(Builder& builder, Register target, Type to, Register value, Type from,
             Rounding rounding, bool saturates) {
  Instruction& instruction = builder.compute(conversion(to, from, saturates), to, target, {value});
  instruction.source_type = from;
  instruction.rounding = rounding;
}

// Two floats become two halves, the first on top.
void decode_paired_cvt(Builder& builder, Statement& statement, Type half) {
  statement.require_operands(3);
  const Rounding rounding = take_rounding(statement);
  const std::array halves{builder.temporary(), builder.temporary()};
  for (int i = 0; i < 2; ++i) {
    const Register value = builder.source(statement.operand(1 + i), statement.type());
    convert(builder, halves[i], half, value, statement.type(), rounding, false);
  }
  append(builder, result_of(builder, statement), halves[1], halves[0], half.bits);
}

std::optional<Type> take_paired_type(Statement& statement) {
  if (statement.take("f16x2")) return Type{Type::kFloat, 16};
  if (statement.take("bf16x2")) return Type{Type::kBrainFloat, 16};
  return std::nullopt;
}

// Each half is computed in a double, and then rounded.
void decode_paired(Builder& builder, Statement& statement, Type half) {
  constexpr Type kDouble{Type::kFloat, 64};
  const int arity = float_function(statement.opcode, kDouble).arity;
  statement.require_operands(1 + arity);
  statement.take("rn");
  std::array<Register, 2> halves{};
  for (int i = 0; i < 2; ++i) {
    Sources sources{};
    for (int position = 0; position < arity; ++position) {
      const Register pair = builder.source(statement.operand(1 + position));
      sources[position] = builder.derive("shr", {}, {pair, builder.literal(i * uint64_t{16})});
      convert(builder, sources[position], kDouble, sources[position], half, Rounding::kNearest,
              false);
    }
    halves[i] = apply(builder, statement.opcode, kDouble, sources);
    convert(builder, halves[i], half, halves[i], kDouble, Rounding::kNearest, false);
  }
  append(builder, result_of(builder, statement), halves[0], halves[1], half.bits);
}

void decode_cvt(Builder& builder, Statement& statement) {
  if (const auto half = take_paired_type(statement))
    return decode_paired_cvt(builder, statement, *half);
  statement.require_operands(2);
  if (statement.take("tf32") && statement.take("rna")) {
    const Register value = builder.source(statement.operand(1), kSingle);
    return assign(builder, result_of(builder, statement), apply(builder, "tf32", kSingle, {value}));
  }
  const Type to = statement.type(0);
  Type from = statement.type(1);
  const bool flushes = statement.take("ftz");
  const bool saturates = statement.take("sat");
  Register value = float_source(builder, statement.operand(1), from, flushes);
  if (const auto whole = statement.take_one({"rni", "rzi", "rmi", "rpi"}); !whole.empty()) {
    if (from.bits == 16) {
      const Register widened = builder.temporary();
      convert(builder, widened, kSingle, value, from, Rounding::kNearest, false);
      value = widened;
      from = kSingle;
    }
    value = apply(builder, whole, from, {value});
  }
  const Register result = result_of(builder, statement);
  if (to == from && to.is_float()) {
    assign(builder, result, value);
  } else {
    convert(builder, result, to, value, from, take_rounding(statement), saturates);
  }
  finish_float(builder, result, to, flushes, saturates && to.is_float());
}

void decode_cvta(Builder& builder, Statement& statement) {
  const Compute move = integer_function(statement.take("to") ? "sub" : "add").compute;
  const Register window = builder.literal(window_of(statement.take_space()));
  builder.compute(move, {}, result_of(builder, statement),
                  {builder.source(statement.operand(1)), window});
}

}  // namespace

void decode_arithmetic(Builder& builder, Statement& statement) {
  const std::string_view opcode = statement.opcode;
  if (opcode == "mov") return decode_mov(builder, statement);
  if (opcode == "cvt") return decode_cvt(builder, statement);
  if (opcode == "cvta") return decode_cvta(builder, statement);
  if (opcode == "setp") return decode_setp(builder, statement);
  if (opcode == "testp") return decode_testp(builder, statement);
  if (opcode == "dp2a" || opcode == "dp4a") return decode_dot_product(builder, statement);
  if (const auto half = take_paired_type(statement))
    return decode_paired(builder, statement, *half);
  const bool writes_flag = statement.take("cc");
  if (writes_flag || opcode == "addc" || opcode == "subc" || opcode == "madc") {
    return decode_chained(builder, statement, writes_flag);
  }
  if (opcode != "selp" && statement.type().is_float()) return decode_float(builder, statement);
  decode_integer(builder, statement);
}

}  // namespace sim::ptx

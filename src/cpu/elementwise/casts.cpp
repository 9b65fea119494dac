#include "cpu/elementwise/casts.h"

#include <algorithm>
#include <array>

#include "base/transformed.h"

namespace strobe::cpu {
namespace {

bool is_cast(const ir::Instruction& instruction) {
  return instruction.as<ir::Map>() && instruction.as<ir::Map>()->op == ir::ScalarOp::Cast;
}

void remove_unused_casts(ir::Body& body, const std::vector<int*>& results) {
  std::vector<bool> is_kept = transformed(body, std::not_fn(is_cast));
  for (const int* result : results) is_kept[*result] = true;
  for (size_t index = body.size(); index-- > 0;) {
    for (const int operand : body[index].operands)
      is_kept[operand] = is_kept[operand] || is_kept[index];
  }
  ir::Body kept;
  std::vector<int> renamed(body.size());
  for (size_t index = 0; index < body.size(); ++index) {
    for (int& operand : body[index].operands) operand = renamed[operand];
    if (is_kept[index]) renamed[index] = append(kept, std::move(body[index]));
  }
  for (int* result : results) *result = renamed[*result];
  body = std::move(kept);
}

void join_casts_of_steps(std::vector<plan::Step>& steps) {
  for (plan::Step& step : steps) {
    if (auto* loop = std::get_if<plan::LoopCall>(&step.work)) join_casts_of_steps(loop->body);
    if (auto* kernel = std::get_if<plan::Kernel>(&step.work)) join_casts(*kernel);
  }
}

void convert(const Microkernels& microkernels, const void* from, DType from_type, int64_t count,
             void* to, DType to_type) {
  using enum Link::Op;
  const std::array<Link, 3> links{{{is_narrow(from_type) ? Widen : Load, 0, 0, from_type},
                                   {is_narrow(to_type) ? Narrow : Store, 1, 0, to_type},
                                   {End}}};
  const std::array<Patch, 2> patches{{{static_cast<std::byte*>(const_cast<void*>(from)), {0, 1}},
                                      {static_cast<std::byte*>(to), {0, 1}}}};
  microkernels.run_pipeline(links.data(), patches.data(), 1, count);
}

}  // namespace

void widen(const Microkernels& microkernels, const std::byte* from, DType type, int64_t count,
           float* to) {
  convert(microkernels, from, type, count, to, DType::F32);
}

void narrow(const Microkernels& microkernels, const float* from, int64_t count, std::byte* to,
            DType type) {
  convert(microkernels, from, DType::F32, count, to, type);
}

void join_casts(ir::Body& body, const std::vector<int*>& results) {
  if (std::ranges::none_of(body, is_narrow, &ir::Instruction::type)) return;
  std::vector<int> stand_ins(body.size());
  for (int index = 0; index < std::ssize(body); ++index) {
    ir::Instruction& outer = body[index];
    stand_ins[index] = index;
    for (int& operand : outer.operands) operand = stand_ins[operand];
    if (!is_cast(outer) || !is_cast(body[outer.operands[0]])) continue;
    const ir::Instruction& inner = body[outer.operands[0]];
    const DType from = body[inner.operands[0]].type;
    const auto is_byte = [](DType type) { return is_narrow(type) && !is_float(type); };
    if (is_narrow(from) && from == outer.type && inner.type == arithmetic_type(from)) {
      stand_ins[index] = inner.operands[0];
    } else if (inner.type == DType::I32 && ((is_byte(from) && outer.type == DType::F32) ||
                                            (from == DType::F32 && is_byte(outer.type)))) {
      outer.operands = inner.operands;
    }
  }
  for (int* result : results) *result = stand_ins[*result];
  remove_unused_casts(body, results);
}

void join_casts(plan::Kernel& kernel) {
  std::vector<int*> results;
  results.reserve(kernel.stores.size());
  for (plan::Store& store : kernel.stores) results.push_back(&store.instruction);
  join_casts(kernel.body, results);
}

void join_casts(plan::Plan& plan) { join_casts_of_steps(plan.steps); }

}  // namespace strobe::cpu

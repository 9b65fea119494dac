#include "plan/fusion/traversals.h"

#include <algorithm>
#include <set>

namespace strobe::plan {
namespace {

struct Operation {
  std::vector<int> operands;
  bool per_row;
  bool is_fold = false;
  bool is_store = false;
  int pass = 0;
};

std::vector<Operation> operations_of(const Kernel& kernel) {
  std::vector<Operation> all;
  all.reserve(kernel.body.size() + kernel.stores.size());
  for (const Instruction& instruction : kernel.body) {
    all.push_back({instruction.operands, instruction.per_row,
                   std::holds_alternative<Fold>(instruction.action)});
  }
  for (const Store& store : kernel.stores)
    all.push_back({{store.instruction}, store.per_row, false, true});
  for (Operation& operation : all) {
    for (const int operand : operation.operands) {
      operation.pass = std::max(operation.pass, all[operand].pass + (all[operand].is_fold ? 1 : 0));
    }
  }
  return all;
}

}  // namespace

PassOrder order_passes(const Kernel& kernel, bool can_keep) {
  const std::vector<Operation> operations = operations_of(kernel);
  const int count = static_cast<int>(operations.size());
  std::vector<Pass> passes(std::ranges::max(operations, {}, &Operation::pass).pass + 1);
  std::vector<bool> computed(count);
  std::set<int> kept;
  for (int number = 0; number < std::ssize(passes); ++number) {
    Pass& pass = passes[number];
    std::vector<bool> needed(count);
    for (int index = count - 1; index >= 0; --index) {
      const Operation& operation = operations[index];
      const bool is_due = operation.pass == number;
      if (is_due && operation.per_row)
        (operation.is_fold ? pass.folds : pass.before).push_back(index);
      const bool is_goal =
          is_due && (operation.is_fold || (operation.is_store && !operation.per_row));
      if (!is_goal && (!needed[index] || operation.per_row)) continue;
      if (can_keep && computed[index]) {
        kept.insert(index);
        continue;
      }
      pass.during.push_back(index);
      computed[index] = true;
      for (const int operand : operation.operands) needed[operand] = true;
    }
    std::ranges::reverse(pass.before);
    std::ranges::reverse(pass.during);
  }
  return {std::move(passes), {kept.begin(), kept.end()}};
}

std::vector<const Access*> accesses_of(const Kernel& kernel) {
  std::vector<const Access*> accesses;
  for (const Instruction& instruction : kernel.body) {
    if (const auto* load = std::get_if<Load>(&instruction.action))
      accesses.push_back(&load->access);
  }
  for (const Store& store : kernel.stores) accesses.push_back(&store.access);
  return accesses;
}

std::span<const Bound> bounds_of(const Instruction& instruction) {
  if (const auto* load = std::get_if<Load>(&instruction.action)) return load->bounds;
  if (const auto* choose = std::get_if<Choose>(&instruction.action)) return choose->bounds;
  return {};
}

const Access& widest_access(const Kernel& kernel, ir::TapeValues values) {
  const auto points = [&](const Access* access) {
    int64_t count = 1;
    for (int axis = 0; axis < std::ssize(kernel.extents); ++axis) {
      if (access->address.uses(axis)) count *= kernel.extents[axis].in(values);
    }
    return count;
  };
  return *std::ranges::max(accesses_of(kernel), {}, points);
}

}  // namespace strobe::plan

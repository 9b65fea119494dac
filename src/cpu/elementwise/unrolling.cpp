#include "cpu/elementwise/unrolling.h"

#include "plan/fusion/kernels.h"

namespace strobe::cpu {
namespace {

constexpr int64_t kMaxUnrolledPoints = 16;
constexpr int64_t kMaxUnrolledInstructions = 256;

class Unroller {
 public:
  Unroller(const plan::Kernel& kernel, ir::TapeValues values, int64_t points)
      : points_(points, kernel), emitted_(points * kernel.body.size(), ir::kAbsent) {
    const ir::Shape reduced(kernel.extents.begin() + kernel.parallel_rank, kernel.extents.end());
    for (int64_t point = 0; point < points; ++point) {
      for (ir::Affine* affine : expressions_of(points_[point])) {
        const int64_t further = offsets_of(reduced, *affine, kernel.parallel_rank, values)[point];
        affine->offset = affine->offset.in(values) + further;
        affine->strides.resize(kernel.parallel_rank);
        for (ir::Size& stride : affine->strides) stride = stride.in(values);
      }
    }
    for (int axis = 0; axis < kernel.parallel_rank; ++axis) {
      result_.extents.emplace_back(kernel.extents[axis].in(values));
    }
    result_.parallel_rank = kernel.parallel_rank;
  }

  plan::Kernel run() && {
    for (size_t point = 0; point < points_.size(); ++point) {
      for (const plan::Store& store : points_[point].stores) {
        if (point > 0 && store.per_row) continue;
        result_.stores.push_back({store.access, emit(store.instruction, point)});
      }
    }
    return std::move(result_);
  }

 private:
  int append(plan::Instruction instruction) {
    instruction.per_row = true;
    result_.body.push_back(std::move(instruction));
    return static_cast<int>(result_.body.size()) - 1;
  }

  int emit(int index, size_t point) {
    plan::Instruction instruction = points_[point].body[index];
    int& known = emitted_[index * points_.size() + (instruction.per_row ? 0 : point)];
    if (known != ir::kAbsent) return known;
    const auto* reduction = instruction.as<plan::Reduction>();
    if (reduction == nullptr) {
      for (int& operand : instruction.operands) operand = emit(operand, point);
      return known = append(std::move(instruction));
    }
    int total = emit(instruction.operands[0], 0);
    for (size_t next = 1; next < points_.size(); ++next) {
      total = append(
          {ir::Map{reduction->op}, {total, emit(instruction.operands[0], next)}, instruction.type});
    }
    return known = total;
  }

  std::vector<plan::Kernel> points_;  // The kernel at each reduced point.
  std::vector<int> emitted_;
  plan::Kernel result_;
};

}  // namespace

std::optional<plan::Kernel> unrolled(const plan::Kernel& kernel, ir::TapeValues values) {
  int64_t points = 1;
  for (size_t axis = kernel.parallel_rank; axis < kernel.extents.size(); ++axis) {
    points *= kernel.extents[axis].in(values);
  }
  if (points == 1 || points > kMaxUnrolledPoints ||
      points * std::ssize(kernel.body) > kMaxUnrolledInstructions) {
    return std::nullopt;
  }
  return Unroller(kernel, values, points).run();
}

}  // namespace strobe::cpu

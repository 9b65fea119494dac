#include "cpu/elementwise/boxes.h"

#include <algorithm>
#include <set>

#include "base/rounding.h"
#include "base/transformed.h"
#include "plan/fusion/kernels.h"

namespace strobe::cpu {
namespace {

constexpr size_t kMaxBoxes = 64;

struct Interval {
  int64_t first, last;
};
using Box = std::vector<Interval>;

// The values that the expression takes in the box.
Interval reach_of(const ir::Affine& index, const Box& box, ir::TapeValues values) {
  Interval reach{index.offset.in(values), index.offset.in(values)};
  for (size_t axis = 0; axis < index.strides.size(); ++axis) {
    const int64_t stride = index.strides[axis].in(values);
    reach.first += std::min(stride * box[axis].first, stride * box[axis].last);
    reach.last += std::max(stride * box[axis].first, stride * box[axis].last);
  }
  return reach;
}

// For each parallel axis, where a bound that uses no other one starts or ceases to hold throughout.
std::vector<std::set<int64_t>> cuts_of(const plan::Kernel& kernel, const Box& whole,
                                       ir::TapeValues values) {
  std::vector<std::set<int64_t>> cuts(kernel.parallel_rank);
  for (const plan::Instruction& instruction : kernel.body) {
    for (const ir::Bound& bound : bounds_of(instruction)) {
      std::vector<int> used = ir::axis_range(0, kernel.parallel_rank);
      std::erase_if(used, [&](int axis) { return bound.index.stride(axis).in(values) == 0; });
      if (used.size() != 1) continue;
      Box at_start = whole;
      at_start[used[0]] = {0, 0};
      Interval rest = reach_of(bound.index, at_start, values);
      int64_t stride = bound.index.stride(used[0]).in(values);
      const int64_t extent = bound.extent.in(values);
      if (stride < 0) stride = -stride, rest = {extent - 1 - rest.last, extent - 1 - rest.first};
      for (const int64_t cut :
           {ceil_div(-rest.first, stride), ceil_div(extent - rest.last, stride)}) {
        if (cut > 0 && cut <= whole[used[0]].last) cuts[used[0]].insert(cut);
      }
    }
  }
  return cuts;
}

// Drops the bounds that hold all over the box. False if one holds nowhere in it.
bool thin_out(std::vector<ir::Bound>& bounds, const Box& box, ir::TapeValues values) {
  bool may_hold = true;
  std::erase_if(bounds, [&](const ir::Bound& bound) {
    const Interval reach = reach_of(bound.index, box, values);
    if (reach.last < 0 || reach.first >= bound.extent.in(values)) may_hold = false;
    return reach.first >= 0 && reach.last < bound.extent.in(values);
  });
  return may_hold;
}

// Leaves only the instructions that the stores need in the box.
void simplify(plan::Kernel& kernel, const Box& box, ir::TapeValues values) {
  const int count = static_cast<int>(kernel.body.size());
  std::vector<int> names = ir::axis_range(0, count);
  const auto rename = [&](std::vector<int>& operands) {
    for (int& operand : operands) operand = names[operand];
  };
  for (int index = 0; index < count; ++index) {
    plan::Instruction& instruction = kernel.body[index];
    rename(instruction.operands);
    if (auto* load = std::get_if<plan::Load>(&instruction.action)) {
      if (!thin_out(load->bounds, box, values)) instruction = {ir::Literal{}, {}, instruction.type};
    } else if (auto* choose = std::get_if<plan::Choose>(&instruction.action)) {
      const bool may_hold = thin_out(choose->bounds, box, values);
      if (!may_hold || choose->bounds.empty())
        names[index] = instruction.operands[may_hold ? 0 : 1];
    }
  }
  std::vector<bool> live(count);
  for (plan::Store& store : kernel.stores) {
    store.instruction = names[store.instruction];
    live[store.instruction] = true;
  }
  for (int index = count - 1; index >= 0; --index) {
    if (!live[index]) continue;
    for (const int operand : kernel.body[index].operands) live[operand] = true;
  }
  std::vector<plan::Instruction> body;
  for (int index = 0; index < count; ++index) {
    if (!live[index]) continue;
    names[index] = static_cast<int>(body.size());
    rename(body.emplace_back(std::move(kernel.body[index])).operands);
  }
  kernel.body = std::move(body);
  for (plan::Store& store : kernel.stores) store.instruction = names[store.instruction];
}

plan::Kernel restricted(plan::Kernel kernel, const Box& box, ir::TapeValues values) {
  simplify(kernel, box, values);
  for (ir::Affine* affine : expressions_of(kernel)) {
    int64_t offset = affine->offset.in(values);
    for (size_t axis = 0; axis < affine->strides.size(); ++axis) {
      offset += affine->strides[axis].in(values)*box[axis].first;
      affine->strides[axis] = affine->strides[axis].in(values);
    }
    affine->offset = offset;
  }
  const int rank = static_cast<int>(box.size());
  for (int axis = 0; axis < rank; ++axis)
    kernel.extents[axis] = box[axis].last - box[axis].first + 1;
  arrange(kernel, plan::row_major(rank), ir::axis_range(kernel.parallel_rank, rank));
  return kernel;
}

}  // namespace

std::vector<plan::Kernel> split_into_boxes(const plan::Kernel& kernel, ir::TapeValues values) {
  Box whole;
  for (const ir::Size extent : kernel.extents) whole.push_back({0, extent.in(values)-1});
  const std::vector<std::set<int64_t>> cuts = cuts_of(kernel, whole, values);
  std::vector<Box> boxes{whole};
  for (size_t axis = cuts.size(); axis-- > 0;) {
    if (boxes.size() * (cuts[axis].size() + 1) > kMaxBoxes) continue;
    std::vector<Box> finer;
    for (const Box& box : boxes) {
      finer.push_back(box);
      for (const int64_t cut : cuts[axis]) {
        finer.back()[axis].last = cut - 1;
        finer.emplace_back(box)[axis].first = cut;
      }
    }
    boxes = std::move(finer);
  }
  if (boxes.size() == 1) return {};
  return transformed(boxes, [&](const Box& box) { return restricted(kernel, box, values); });
}

}  // namespace strobe::cpu

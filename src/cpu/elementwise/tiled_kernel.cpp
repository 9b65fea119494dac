#include "cpu/elementwise/tiled_kernel.h"

#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/rounding.h"
#include "base/transformed.h"
#include "cpu/elementwise/casts.h"
#include "cpu/elementwise/pipelines.h"
#include "cpu/elementwise/tile_shape.h"

namespace strobe::cpu {
namespace {

using Kind = Operation::Kind;

Operation access_of(Kind kind, const plan::Access& access, const Binding& binding) {
  const plan::Buffer& buffer = binding.plan.buffers[access.buffer];
  return {.kind = kind,
          .buffer = access.buffer,
          .buffer_elements = binding(buffer.elements),
          .address = settle(access.address, binding)};
}

Operation filled_with(Kind kind, Scalar value, DType type) {
  Operation operation{kind};
  for (int64_t i = 0; i < kBlock; ++i)
    write_scalar(type, value, &operation.block[i * byte_size(type)]);
  return operation;
}

Operation operation_of(const plan::Instruction& instruction, const plan::Kernel& kernel,
                       const Binding& binding) {
  const DType type = instruction.type;
  const auto function = [&](ir::ScalarOp op) {
    const MapMicrokernel routine =
        binding.microkernels.map(op, kernel.body[instruction.operands.back()].type, type);
    require(routine != nullptr, "internal error: the CPU device has no {} for {}", op, type);
    return routine;
  };
  return std::visit(
      Overloaded{
          [&](const plan::Load& load) {
            Operation result =
                access_of(load.lookups.empty() ? Kind::Load : Kind::Gather, load.access, binding);
            result.limits = settle(load.bounds, binding);
            for (const auto& [stride, extent] : load.lookups) {
              result.lookups.push_back({binding(stride), binding(extent)});
            }
            result.blame = load.blame;
            return result;
          },
          [&](const ir::Literal& literal) {
            return filled_with(Kind::Literal, literal.value, type);
          },
          [&](const ir::Iota& iota) {
            return Operation{.kind = Kind::Iota, .address = settle(iota.index, binding)};
          },
          [&](const plan::Choose& choose) {
            return Operation{.kind = Kind::Choose, .limits = settle(choose.bounds, binding)};
          },
          [&](const ir::Map& map) {
            const bool is_piped = map.op == ir::ScalarOp::Cast &&
                                  is_piped_cast(kernel.body[instruction.operands[0]].type, type);
            return Operation{
                .kind = Kind::Map, .op = map.op, .map = is_piped ? nullptr : function(map.op)};
          },
          [&](const ir::Check& check) {
            return Operation{.kind = Kind::Check,
                             .low = binding(check.low),
                             .high = binding(check.high),
                             .blame = check.what};
          },
          [&](const plan::Reduction& reduction) {
            Operation result =
                filled_with(Kind::Reduction, neutral_element(reduction.op, type), type);
            result.op = reduction.op;
            result.map = function(reduction.op);
            return result;
          },
      },
      instruction.action);
}

// A kernel has fewer than 63 axes, since none has an extent under 2.
uint64_t axes_of(const Operation& operation, const TiledKernel& tiled) {
  uint64_t axes = 0;
  const auto add = [&](const Linear& linear) {
    for (size_t axis = 0; axis < linear.strides.size(); ++axis) {
      if (linear.strides[axis] != 0) axes |= uint64_t{1} << axis;
    }
  };
  add(operation.address);
  for (const Limit& limit : operation.limits) add(limit.index);
  for (const int operand : operation.operands) axes |= tiled.operations[operand].axes;
  return operation.kind == Kind::Reduction ? axes & ((uint64_t{1} << tiled.parallel_rank) - 1)
                                           : axes;
}

void lay_out_operations(TiledKernel& tiled) {
  const int64_t points = tiled.steps[tiled.row_axis] * tiled.steps[tiled.column_axis];
  for (Operation& operation : tiled.operations) {
    operation.narrow = operation.narrow && tiled.reduced != TiledKernel::Reduced::Neither;
    const auto orient = [&](Linear& linear) {
      linear.in_tile = {linear.stride(tiled.row_axis), linear.stride(tiled.column_axis)};
    };
    orient(operation.address);
    for (Limit& limit : operation.limits) orient(limit.index);
    const auto take = [&](int64_t elements) {
      // The extra line keeps results from lying a whole page apart and sharing cache sets.
      const int64_t bytes =
          round_up(round_up(elements, kBlock) * operation.element_bytes, kHostAlignment) +
          kHostAlignment;
      return std::exchange(tiled.scratch_bytes, tiled.scratch_bytes + bytes);
    };
    if (operation.kind == Kind::Store) continue;
    if (operation.kind == Kind::Reduction) {
      const int side =
          tiled.reduced == TiledKernel::Reduced::Rows ? tiled.column_axis : tiled.row_axis;
      operation.partial_at = tiled.share_bytes;
      tiled.share_bytes += round_up(tiled.steps[side], kHostAlignment) * operation.element_bytes;
    }
    if (operation.kind == Kind::Reduction && operation.op == ir::ScalarOp::Add &&
        operation.type == DType::F32 && tiled.reduced_tiles > 1) {
      operation.carry_at = take(2 * points);
    }
    operation.result_at = take(points);
    operation.spare_at = take(tiled.reduced != TiledKernel::Reduced::Neither ? points : kBlock);
  }
}

}  // namespace

TiledKernel tile_kernel(const plan::Kernel& kernel, const Binding& binding) {
  TiledKernel tiled{.extents = resolve(kernel.extents, binding.values),
                    .parallel_rank = kernel.parallel_rank};
  tiled.extents.push_back(1);
  tiled.operations.reserve(kernel.body.size() + kernel.stores.size());
  const auto append = [&](Operation operation, std::vector<int> operands, DType type, bool once) {
    operation.operands = std::move(operands);
    operation.type = type;
    operation.element_bytes = byte_size(type);
    operation.narrow = once;
    operation.axes = axes_of(operation, tiled);
    tiled.operations.push_back(std::move(operation));
  };
  for (const plan::Instruction& instruction : kernel.body) {
    append(operation_of(instruction, kernel, binding), instruction.operands, instruction.type,
           instruction.per_row);
  }
  for (const plan::Store& store : kernel.stores) {
    append(access_of(Kind::Store, store.access, binding), {store.instruction},
           kernel.body[store.instruction].type, store.per_row);
  }
  mark_piped(tiled.operations);
  for (Operation& each : tiled.operations)
    each.copy = binding.microkernels.copy(each.element_bytes);
  tiled.traversals = order_traversals(kernel, false).traversals;
  choose_tile(tiled);
  for (Operation& each : tiled.operations) {
    if (each.kind != Kind::Reduction) continue;
    each.reduction = tiled.reduced == TiledKernel::Reduced::Rows
                         ? binding.microkernels.reduce_columns(each.op)
                         : binding.microkernels.reduction(each.op, each.type);
  }
  lay_out_operations(tiled);
  if (tiled.reduced_tiles == 1 && tiled.traversals.size() > 1)
    tiled.traversals = order_traversals(kernel, true).traversals;
  form_pipelines(tiled);
  return tiled;
}

}  // namespace strobe::cpu

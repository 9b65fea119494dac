#include "cpu/windows/window_kernel.h"

#include <algorithm>

namespace strobe::cpu {
namespace {

// The instructions of `reduce(load) / divisor`, where the division may be absent.
struct WindowBody {
  ir::ScalarOp op;
  const plan::Load* input;
  const plan::Load* divisors = nullptr;
  std::optional<float> divisor;
};

const plan::Load* float_load(const plan::Instruction& instruction) {
  const auto* load = instruction.as<plan::Load>();
  return load != nullptr && instruction.type == DType::F32 && load->lookups.empty() ? load
                                                                                    : nullptr;
}

std::optional<WindowBody> window_body(const plan::Kernel& kernel) {
  if (kernel.stores.size() != 1 || !kernel.stores[0].per_row) return std::nullopt;
  const auto operand = [&](const plan::Instruction* of, int position) {
    return &kernel.body[of->operands[position]];
  };
  WindowBody body{};
  const plan::Instruction* at = &kernel.body[kernel.stores[0].instruction];
  if (at->type != DType::F32) return std::nullopt;
  if (const auto* map = at->as<ir::Map>(); map != nullptr && map->op == ir::ScalarOp::Div) {
    body.divisors = float_load(*operand(at, 1));
    if (const auto* literal = operand(at, 1)->as<ir::Literal>()) {
      body.divisor = static_cast<float>(literal->value.real);
    } else if (body.divisors == nullptr || !body.divisors->bounds.empty()) {
      return std::nullopt;
    }
    at = operand(at, 0);
  }
  const auto* reduction = at->as<plan::Reduction>();
  if (reduction == nullptr) return std::nullopt;
  body.op = reduction->op;
  if (body.op != ir::ScalarOp::Add && body.op != ir::ScalarOp::Max) return std::nullopt;
  at = operand(at, 0);
  size_t padded_bounds = 0;
  if (const auto* choose = at->as<plan::Choose>()) {
    const auto* fill = operand(at, 1)->as<ir::Literal>();
    if (fill == nullptr || fill->value.real != neutral_element(body.op, DType::F32).real)
      return std::nullopt;
    padded_bounds = choose->bounds.size();
    at = operand(at, 0);
  }
  body.input = float_load(*at);
  // A load has the bounds of all the choices that it lies under.
  if (body.input == nullptr || body.input->bounds.size() != padded_bounds) return std::nullopt;
  return body;
}

}  // namespace

std::vector<int> WindowKernel::reduced_axes() const {
  return ir::axis_range(parallel_rank, static_cast<int>(extents.size()));
}

int64_t WindowKernel::points_of(const std::vector<int>& axes) const {
  int64_t points = 1;
  for (const int axis : axes) points *= extents[axis];
  return points;
}

std::optional<WindowTable> WindowKernel::list(const std::vector<int>& rows,
                                              const std::vector<int>& taps,
                                              const std::vector<Limit>& bounds) const {
  // Sums have no wider accumulator here, and a table is made for each new shape.
  constexpr int64_t kMaxTaps = 256;
  constexpr int64_t kMaxEntries = 1 << 20;
  if (points_of(taps) > kMaxTaps || points_of(rows) > kMaxEntries / points_of(taps))
    return std::nullopt;
  WindowTable table;
  std::vector<int64_t> position(extents.size());
  const auto holds = [&](const Limit& limit) {
    const int64_t index = limit.index.at(position);
    return index >= 0 && index < limit.extent;
  };
  for (bool more_rows = true; more_rows; more_rows = next_position(position, rows, extents)) {
    const int64_t first = std::ssize(table.taps);
    for (bool more = true; more; more = next_position(position, taps, extents)) {
      if (std::ranges::all_of(bounds, holds)) table.taps.push_back(in.at(position));
    }
    if (std::ssize(table.taps) == first) return std::nullopt;
    table.rows.push_back({first, std::ssize(table.taps), out.at(position), divisor.at(position)});
  }
  return table;
}

std::optional<BoundStep> bind_windows(const plan::Kernel& kernel, const Binding& binding) {
  if (kernel.parallel_rank == 0 || kernel.parallel_rank == std::ssize(kernel.extents))
    return std::nullopt;
  const std::optional<WindowBody> body = window_body(kernel);
  if (!body) return std::nullopt;
  WindowKernel settled{.op = body->op,
                       .extents = resolve(kernel.extents, binding.values),
                       .parallel_rank = kernel.parallel_rank,
                       .places = {.divisor = body->divisor},
                       .limits = settle(body->input->bounds, binding)};
  const auto take = [&](const plan::Access& access, Place& place, Linear& address) {
    place = {access, binding};
    address.strides = resolve(access.address.strides, binding.values);
  };
  take(body->input->access, settled.places.in, settled.in);
  take(kernel.stores[0].access, settled.places.out, settled.out);
  if (body->divisors != nullptr)
    take(body->divisors->access, settled.places.divisors, settled.divisor);
  std::optional<BoundStep> bound = bind_small_planes(settled, binding);
  return bound ? bound : bind_sliding_rows(settled, binding);
}

}  // namespace strobe::cpu

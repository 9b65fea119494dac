#include "plan/fusion/kernels.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace strobe::plan {
namespace {

std::vector<Affine*> expressions_of(Instruction& instruction) {
  std::vector<Affine*> all;
  std::vector<Bound>* bounds = nullptr;
  if (auto* load = std::get_if<Load>(&instruction.action)) {
    all.push_back(&load->access.address);
    bounds = &load->bounds;
  } else if (auto* choose = std::get_if<Choose>(&instruction.action)) {
    bounds = &choose->bounds;
  } else if (auto* iota = std::get_if<ir::Iota>(&instruction.action)) {
    all.push_back(&iota->index);
  }
  if (bounds != nullptr) {
    for (Bound& bound : *bounds) all.push_back(&bound.index);
  }
  return all;
}

// Turns a group's terms into instructions.
class KernelBuilder {
 public:
  KernelBuilder(Placement& placement, const Group& group)
      : placement_(placement),
        graph_(placement.graph()),
        group_(group),
        results_(group.terms.size()) {}

  void emit_steps() {
    std::vector<int> terms = ir::axis_range(0, static_cast<int>(group_.terms.size()));
    std::ranges::stable_sort(terms, {}, [&](int term) { return group_.terms[term].value; });
    ir::Origins origins;
    const ir::Value* chief = &graph_[group_.root()];
    for (const int index : terms) {
      const Term& term = group_.terms[index];
      const ir::Value& value = graph_[term.value];
      results_[index] = term.computed ? compute(term) : load(term, placement_.find(term.value));
      if (term.computed && (index == 0 || !value.as<ir::Literal>())) {
        ir::unite(origins, placement_.charged_origins(term.value));
      }
      if (term.computed && value.as<ir::Reduce>() && !chief->as<ir::Reduce>()) chief = &value;
    }

    const Order order = loop_order();
    for (size_t index = 0; index < group_.terms.size(); ++index) {
      if (group_.terms[index].stored) store(group_.terms[index], results_[index], order);
    }
    kernel_.extents = group_.extents;
    arrange(kernel_, order, group_.reduced);
    placement_.add_step({.work = std::move(kernel_), .origins = std::move(origins)},
                        chief->as<ir::Reduce>() ? "reduce" : "map", chief->origins);
  }

 private:
  int emit(Instruction instruction) { return append(kernel_.body, std::move(instruction)); }

  int load(const Term& term, const Access& access, Load load = {}, std::vector<int> indices = {}) {
    const DType type = graph_[term.value].type;
    load.access = {access.buffer, compose(access.address, term.index)};
    load.bounds = term.bounds;
    return append_load(kernel_.body, std::move(load), type, std::move(indices));
  }

  int gather(const Term& term, const ir::Gather& gather, std::vector<int> indices) {
    const ir::Value& value = graph_[term.value];
    const Access source = placement_.find(value.operands[0]);
    Load lookup;
    for (const int axis : gather.axes) {
      lookup.lookups.push_back(
          {source.address.stride(axis), graph_[value.operands[0]].shape[axis]});
    }
    lookup.blame = placement_.blame(term.value);
    return load(term, {source.buffer, compose(source.address, gather.map)}, std::move(lookup),
                std::move(indices));
  }

  int compute(const Term& term) {
    const ir::Value& value = graph_[term.value];
    const DType type = arithmetic_type(value.type);
    std::vector<int> operands;
    operands.reserve(term.operands.size());
    for (const int operand : term.operands) operands.push_back(results_[operand]);

    if (const auto* literal = value.as<ir::Literal>()) return emit({*literal, {}, type});
    if (const auto* iota = value.as<ir::Iota>()) {
      return emit({ir::Iota{compose(iota->index, term.index)}, {}, type});
    }
    if (const auto* picks = value.as<ir::Gather>()) return gather(term, *picks, operands);
    if (const auto* check = value.as<ir::Check>()) {
      const std::string what = placement_.blame(term.value) + ": " + check->what;
      return emit({ir::Check{check->low, check->high, what}, operands, type});
    }
    if (const auto* view = value.as<ir::View>()) {
      if (view->checked.empty()) return operands[0];
      const std::vector<Bound>& all = group_.terms[term.operands[0]].bounds;
      return emit({Choose{{all.end() - std::ssize(view->checked), all.end()}}, operands, type});
    }
    if (const auto* map = value.as<ir::Map>())
      return append_map(kernel_.body, *map, operands, value.type);
    return append_reduction(kernel_.body, value.as<ir::Reduce>()->op, operands[0], value.type);
  }

  // For each load, its address as if each lookup stepped along the axes on which it depends.
  std::vector<Affine> apparent_addresses() {
    std::vector<Affine> addresses;
    std::vector<std::set<int>> axes(kernel_.body.size());
    for (size_t index = 0; index < kernel_.body.size(); ++index) {
      Instruction& instruction = kernel_.body[index];
      for (const int operand : instruction.operands) {
        axes[index].insert(axes[operand].begin(), axes[operand].end());
      }
      for (const Affine* affine : expressions_of(instruction)) {
        for (int axis = 0; axis < std::ssize(affine->strides); ++axis) {
          if (affine->uses(axis)) axes[index].insert(axis);
        }
      }
      const auto* load = std::get_if<Load>(&instruction.action);
      if (load == nullptr) continue;
      Affine& address = addresses.emplace_back(load->access.address);
      for (size_t k = 0; k < load->lookups.size(); ++k) {
        const std::set<int>& along = axes[instruction.operands[k]];
        if (along.size() == 1 && !address.uses(*along.begin())) {
          address.set_stride(*along.begin(), load->lookups[k].stride);
        }
      }
    }
    return addresses;
  }

  // The order that the root's consumers want, or else the order of the widest load.
  Order loop_order() {
    Order order = row_major(static_cast<int>(group_.extents.size()));
    const auto width = [&](const Affine& address) {
      return std::ranges::count_if(order, [&](int axis) { return address.uses(axis); });
    };
    const std::vector<Affine> addresses = apparent_addresses();
    const auto widest = std::ranges::max_element(addresses, {}, width);
    if (widest != addresses.end()) order = order_by_stride(order, *widest);
    const Order& wanted = placement_.wanted(group_.root());
    if (wanted.empty()) return order;
    return order_by_stride(order, dense_address(graph_[group_.root()].shape, wanted));
  }

  void store(const Term& term, int result, const Order& loops) {
    const ir::Value& value = graph_[term.value];
    Order order = placement_.wanted(term.value);
    if (order.empty()) {
      order = row_major(value.rank());
      std::ranges::stable_sort(order, {}, [&](int axis) {
        return std::ranges::find_if(loops, [&](int loop) { return term.index[axis].uses(loop); });
      });
    }
    const Access access = placement_.allocate_result(term.value, order);
    placement_.set(term.value, access);
    kernel_.stores.push_back({{access.buffer, compose(access.address, term.index)},
                              append_cast(kernel_.body, result, value.type)});
  }

  Placement& placement_;
  const ir::Graph& graph_;
  const Group& group_;
  Kernel kernel_;
  std::vector<int> results_;
};

}  // namespace

std::vector<Affine*> expressions_of(Kernel& kernel) {
  std::vector<Affine*> all;
  all.reserve(kernel.stores.size() + kernel.body.size());
  for (Store& store : kernel.stores) all.push_back(&store.access.address);
  for (Instruction& instruction : kernel.body) {
    for (Affine* affine : expressions_of(instruction)) all.push_back(affine);
  }
  return all;
}

void arrange(Kernel& kernel, const Order& order, const std::vector<int>& reduced) {
  std::vector<Order> runs(2);
  for (const int axis : order) runs[std::ranges::count(reduced, axis)].push_back(axis);
  const std::vector<Shape> extents = regroup_axes(kernel.extents, runs, expressions_of(kernel));
  kernel.extents = extents[0];
  kernel.extents.insert(kernel.extents.end(), extents[1].begin(), extents[1].end());
  kernel.parallel_rank = static_cast<int>(extents[0].size());

  for (Instruction& instruction : kernel.body) {
    instruction.per_row =
        std::holds_alternative<Reduction>(instruction.action) ||
        (std::ranges::all_of(instruction.operands, [&](int i) { return kernel.body[i].per_row; }) &&
         std::ranges::all_of(expressions_of(instruction),
                             [&](const Affine* affine) { return kernel.is_per_row(*affine); }));
  }
  for (Store& store : kernel.stores) store.per_row = kernel.is_per_row(store.access.address);
}

void emit_group(Placement& placement, const Group& group) {
  KernelBuilder(placement, group).emit_steps();
}

Access require_dense(Placement& placement, ValueId id, const Order& order,
                     const ir::Origins& consumer) {
  Access access = placement.find(id);
  if (is_dense(access.address, placement.graph()[id].shape, order)) return access;
  return emit_copy(placement, id, order, consumer);
}

Access emit_copy(Placement& placement, ValueId id, const Order& order,
                 const ir::Origins& consumer) {
  Access copy = placement.allocate(id, order);
  emit_copy_to(placement, id, copy, order, consumer);
  return copy;
}

void emit_copy_to(Placement& placement, ValueId id, const Access& copy, const Order& order,
                  const ir::Origins& consumer) {
  const ir::Value& value = placement.graph()[id];
  Kernel kernel{.extents = value.shape,
                .body = {{Load{placement.find(id)}, {}, value.type}},
                .stores = {{copy, 0}}};
  arrange(kernel, order, {});
  ir::Origins origins = consumer;
  if (value.plain_view() != nullptr) ir::unite(origins, placement.charged_origins(id));
  placement.add_step({.work = std::move(kernel), .origins = origins}, "copy", origins);
}

}  // namespace strobe::plan

#include "plan/sizes.h"

#include <algorithm>

namespace strobe::plan {
namespace {

// Every field of plan.h that holds a Size must be visited here.
struct Collector {
  template <typename... Parts>
  void all(const Parts&... parts) {
    (add(parts), ...);
  }

  void add(Size size) {
    const auto is_it = [&](Size known) { return same(known, size); };
    if (!size.is_static() && std::ranges::none_of(sizes, is_it)) sizes.push_back(size);
  }
  template <typename T>
  void add(const std::vector<T>& items) {
    for (const T& item : items) add(item);
  }
  template <typename T>
  void add(const std::optional<T>& item) {
    if (item) add(*item);
  }
  template <typename... T>
  void add(const std::variant<T...>& item) {
    std::visit([this](const auto& held) { this->add(held); }, item);
  }

  void add(const Affine& affine) { all(affine.offset, affine.strides); }
  void add(const Bound& bound) { all(bound.index, bound.extent); }
  void add(const Access& access) { add(access.address); }
  void add(const Lookup& lookup) { all(lookup.stride, lookup.extent); }
  void add(const Load& load) { all(load.access, load.bounds, load.lookups); }
  void add(const Choose& choose) { add(choose.bounds); }
  void add(const ir::Iota& iota) { add(iota.index); }
  void add(const ir::Check& check) { all(check.low, check.high); }
  static void add(const ir::Literal&) {}
  static void add(const ir::Map&) {}
  static void add(const Reduction&) {}
  void add(const Instruction& instruction) { add(instruction.action); }
  void add(const Store& store) { add(store.access); }
  void add(const Kernel& kernel) { all(kernel.extents, kernel.body, kernel.stores); }

  void add(const Matrix& matrix) { all(matrix.start, matrix.row_stride, matrix.column_stride); }
  void add(const MatMulCall& call) {
    all(call.batch, call.rows, call.columns, call.depth, call.a, call.b, call.out,
        call.parameters());
  }
  void add(const ir::Window& window) { add(window.pad_before); }
  void add(const ConvCall& call) {
    all(call.input_shape, call.filter_shape, call.output_shape, call.input, call.filters, call.out,
        call.windows, call.parameters());
  }
  void add(const AttentionCall& call) {
    all(call.batch, call.rows, call.keys, call.depth, call.value_depth, call.q, call.k, call.v,
        call.out, call.bias, call.starts, call.lowest, call.highest, call.appends, call.sinks);
  }
  void add(const Operand& operand) { all(operand.offset, operand.stride, operand.shape); }
  void add(const RoutineCall& call) { all(call.operands, call.result, call.part); }
  void add(const Cursor& cursor) { add(cursor.along); }
  void add(const LoopCall& call) { all(call.trips, call.cursors, call.body); }
  void add(const Step& step) { add(step.work); }

  std::vector<Size> sizes;
};

}  // namespace

StepSizes::StepSizes(const Plan& plan) {
  for (const Step& step : plan.steps) {
    Collector collector;
    collector.add(step);
    for (const int buffer : buffers_of(step)) collector.add(plan.buffers[buffer].elements);
    sizes_.push_back(std::move(collector.sizes));
  }
}

bool StepSizes::differ(size_t step, ir::TapeValues before, ir::TapeValues now) const {
  return std::ranges::any_of(sizes_[step],
                             [&](Size size) { return size.in(before) != size.in(now); });
}

}  // namespace strobe::plan

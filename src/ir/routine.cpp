#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/arithmetic.h"
#include "ir/index_analysis.h"
#include "ir/movement.h"
#include "ir/routines.h"

namespace strobe::ir {
namespace {

// A GPU gives each line of a scan one warp, so a longer vector is cut into lines of this length.
constexpr int64_t kScanLine = 2048;

Tensor sums_before(Tensor vector) {
  const Size length = vector.extent(0);
  if (length <= 4 * kScanLine) return running_sums(vector, 0, true);
  const Size lines = ceil_div(length, kScanLine);
  const Tensor cut =
      reshape(pad(vector, {0}, {lines * kScanLine}, like(vector, 0)), {lines, kScanLine});
  const Tensor within = running_sums(cut, 1, true);
  const Tensor all = within + running_sums(sum(cut, {1}), 0, true);
  return slice(reshape(all, {lines * kScanLine}), 0, 0, length);
}

}  // namespace

std::string_view name_of(const Routine& routine) {
  constexpr std::array kNames{"scan",     "sort",    "scatter", "append",
                              "suppress", "compact", "experts", "linear_attention"};
  static_assert(kNames.size() == std::variant_size_v<Routine>);
  return kNames[routine.index()];
}

bool updates_operand(const Routine& routine) {
  return std::holds_alternative<Scatter>(routine) || std::holds_alternative<Append>(routine) ||
         std::holds_alternative<LinearAttention>(routine);
}

Tensor check_range(Tensor x, Size low, Size high, std::string what) {
  require(x.is_empty() || low <= high, "no {} can be in range, since an axis is too short", what);
  return x.builder().add(Check{low, high, std::move(what)}, {cast(x, DType::I64)}, DType::I64,
                         x.shape());
}

Tensor checked_index(Tensor index, Size extent) {
  index = check_range(index, -extent, extent - 1, "index");
  const Tensor from_end = index + index.builder().iota({extent});
  return select(less(index, 0), from_end, index);
}

std::string out_of_range(std::string_view what, int64_t value, int64_t low, int64_t high) {
  return fmt::format("{} {} is out of range; it must be from {} to {}", what, value, low, high);
}

Tensor sort_order(Tensor x, int axis, bool descending, Size kept) {
  std::vector<int> last = axis_range(0, x.rank());
  std::swap(last[axis], last.back());
  x = transpose(x, last);
  Shape shape = x.shape();
  const Size rows = element_count(std::span(shape).first(shape.size() - 1));
  const Tensor lines = reshape(x, {rows, shape.back()});
  shape.back() = kept;
  const Tensor order = x.builder().add(Sort{descending}, {lines}, DType::I64, {rows, kept});
  return transpose(reshape(order, shape), last);
}

Tensor scatter(Tensor base, int axes, Tensor positions, Tensor updates, Scatter how) {
  if (updates.is_empty() || base.is_empty()) return base;
  // PyTorch's exporter spells an assignment to a whole tensor so.
  if (!how.op && counts_up(positions.builder().graph(), positions.id()) &&
      std::ranges::equal(updates.shape(), base.shape(), alike))
    return updates;
  const DType type = base.type();
  if (how.op) base = widen(base), updates = widen(updates);
  const Size slots = element_count(std::span(base.shape()).first(axes));
  const Size width = element_count(std::span(base.shape()).subspan(axes));
  const Size count = element_count(positions.shape());
  how.distinct = how.distinct || count.is(1);
  const Tensor result =
      base.builder().add(how,
                         {reshape(base, {slots, width}), reshape(positions, {count}),
                          reshape(updates, {count, width})},
                         base.type(), {slots, width});
  return narrow(reshape(result, base.shape()), type);
}

Tensor running_sums(Tensor x, int axis, bool exclusive) {
  return x.builder().add(Scan{axis, exclusive}, {x}, x.type(), x.shape());
}

Tensor places_of_flags(Tensor flags) {
  return select(flags, sums_before(cast(flags, DType::I64)), -1);
}

Tensor positions_of_places(Tensor places, Size count, Scatter how) {
  Builder& builder = places.builder();
  const Tensor positions = indices_along(builder, places.extent(0), 0, 1);
  return scatter(builder.literal(DType::I64, highest(DType::I64), {count}), 1, places, positions,
                 how);
}

std::vector<Tensor> recur(const std::vector<Tensor>& initial, const std::vector<Tensor>& sequences,
                          const std::vector<Tensor>& wholes, bool reverse, const Transition& next) {
  Builder& outer = initial[0].builder();
  Builder inner(outer.graph().nodes);
  inner.set_origins(outer.origins());
  std::vector<Tensor> operands;
  std::vector<Tensor> inputs;
  for (const std::vector<Tensor>* kind : {&initial, &sequences, &wholes}) {
    for (const Tensor operand : *kind) {
      const Shape shape(operand.shape().begin() + (kind == &sequences ? 1 : 0),
                        operand.shape().end());
      inputs.push_back(
          inner.add(Input{static_cast<int>(inputs.size())}, {}, operand.type(), shape));
      operands.push_back(operand);
    }
  }
  std::vector<Output> outputs;
  for (const Tensor state : next(inputs)) outputs.push_back({state.id(), outer.origins()});
  const Recurrent recurrent{std::make_shared<Graph>(inner.finish(std::move(outputs))),
                            static_cast<int>(sequences.size()), reverse};

  std::vector<Tensor> stacks;
  for (const Tensor state : initial) {
    Shape shape = state.shape();
    shape.insert(shape.begin(), sequences[0].extent(0));
    stacks.push_back(stacks.empty() ? outer.add(recurrent, operands, state.type(), shape)
                                    : outer.add(Part{static_cast<int>(stacks.size())}, {stacks[0]},
                                                stacks[0].type(), shape));
  }
  return stacks;
}

}  // namespace strobe::ir

#include <algorithm>

#include "cuda/passes/passes.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/placement/layout.h"

namespace strobe::cuda {
namespace {

using ir::Tensor;

// A kernel reads each input once for each tap, from the first-level cache. Beyond 7 by 7 that costs
// more than the library's tiles.
constexpr int64_t kMaxDepthwiseTaps = 49;
// The library takes one batch stride, so further batch axes are further calls. Joining the axes
// takes at most three copies.
constexpr int64_t kMaxBatchCalls = 4;

bool is_weight(Tensor x) {
  while (x.value().plain_view() != nullptr || x.value().as<ir::Merge>()) x = x.operand(0);
  return x.value().as<ir::Constant>() != nullptr;
}

// The same tensor, made to lie in this order. If it is constant, folding does that once.
Tensor laid_out(Tensor x, const plan::Order& order) {
  const Tensor moved = transpose(x, order);
  plan::Order back(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  return transpose(reshape(reshape(moved, {element_count(x.shape())}), moved.shape()), back);
}

// A MatMul or Conv with its rewritten operands.
class SuitedCall {
 public:
  SuitedCall(const ir::Value& value, const std::vector<Tensor>& operands)
      : value_(value), epilogue_(*value.epilogue()), operands_(operands) {}

  std::optional<Tensor> suited_conv() {
    ir::Conv conv = *value_.as<ir::Conv>();
    const Tensor filters = operands_[1];
    const ir::Size taps = element_count(std::span(filters.shape()).subspan(2));
    if (filters.extent(1).is(1) && filters.extent(0).is(conv.groups) && conv.groups > 1 &&
        taps.is_static() && taps.sample() <= kMaxDepthwiseTaps) {
      return with_epilogue(depthwise(conv), 1);
    }
    const bool is_scaled = epilogue_.scale != ir::kAbsent;
    const bool prepares =
        !is_weight(filters) || (is_scaled && !is_weight(operand(epilogue_.scale)));
    if (!prepares && library_clamps()) return std::nullopt;
    if (prepares) {
      const Tensor scaled =
          is_scaled ? filters * along_axis(operand(epilogue_.scale), 0, filters.rank()) : filters;
      operands_[1] = laid_out(scaled, plan::channels_last(filters.rank()));
      if (is_scaled) drop_scale();
    }
    conv.epilogue = library_epilogue();
    return with_other_clamp(add(conv));
  }

  std::optional<Tensor> suited_matmul() {
    if (has_many_batches()) return with_epilogue(with_one_batch_axis(), value_.rank() - 1);
    if (epilogue_.scale != ir::kAbsent) {
      return with_epilogue(matmul(operands_[0], operands_[1]), value_.rank() - 1);
    }
    if (library_clamps()) return std::nullopt;
    return with_other_clamp(add(ir::MatMul{library_epilogue()}));
  }

 private:
  Tensor operand(int position) const { return operands_[position]; }
  Tensor add(ir::Primitive primitive) const {
    return operands_[0].builder().add(std::move(primitive), operands_, value_.type, value_.shape);
  }

  void drop_scale() {
    operands_.erase(operands_.begin() + epilogue_.scale);
    for (int* position : {&epilogue_.bias, &epilogue_.addend}) {
      if (*position > epilogue_.scale) --*position;
    }
    epilogue_.scale = ir::kAbsent;
  }

  // A ReLU is the only clamp that the libraries have.
  bool library_clamps() const {
    return !epilogue_.clamps() || (epilogue_.low == 0 && epilogue_.high == ir::Epilogue{}.high);
  }
  ir::Epilogue library_epilogue() const {
    return library_clamps() ? epilogue_
                            : ir::Epilogue{epilogue_.scale, epilogue_.bias, epilogue_.addend};
  }
  Tensor with_other_clamp(Tensor x) const { return library_clamps() ? x : clamped(x); }

  Tensor clamped(Tensor x) const {
    if (epilogue_.low != ir::Epilogue{}.low) x = maximum(x, epilogue_.low);
    return epilogue_.high != ir::Epilogue{}.high ? minimum(x, epilogue_.high) : x;
  }

  // The whole epilogue, as maps.
  Tensor with_epilogue(Tensor x, int channels) const {
    const auto vector = [&](int position) {
      return along_axis(operand(position), channels, x.rank());
    };
    if (epilogue_.scale != ir::kAbsent) x = x * vector(epilogue_.scale);
    if (epilogue_.bias != ir::kAbsent) x = x + vector(epilogue_.bias);
    if (epilogue_.addend != ir::kAbsent) x = x + operand(epilogue_.addend);
    return clamped(x);
  }

  // Tensor cores are of no use to it, and as a kernel it takes in the maps on both sides.
  Tensor depthwise(const ir::Conv& conv) const {
    const Tensor x = operands_[0];
    const int rank = x.rank();
    const ir::Shape positions(value_.shape.begin() + 2, value_.shape.end());
    const ir::Shape taps(operands_[1].shape().begin() + 2, operands_[1].shape().end());
    const Tensor windows = sliding_windows(x, conv.windows, positions, taps, like(x, 0));
    plan::Order channels_inside = plan::row_major(rank);
    std::ranges::rotate(channels_inside, channels_inside.begin() + 1);
    ir::IndexMap filter{ir::Affine::of_axis(1), {}};
    const std::vector<int> tap_axes = ir::axis_range(rank, windows.rank());
    for (const int axis : tap_axes) filter.push_back(ir::Affine::of_axis(axis));
    const Tensor weights = view(laid_out(operands_[1], channels_inside), filter, windows.shape());
    return squeeze(sum(windows * weights, tap_axes), tap_axes);
  }

  // Only where no matrix is shared, since a copy would repeat it.
  bool has_many_batches() const {
    int64_t matrices = 1;
    int64_t longest = 1;
    for (int axis = 0; axis < value_.rank() - 2; ++axis) {
      const auto is_shared = [&](Tensor x) {
        const ir::View* moved = x.value().plain_view();
        return moved != nullptr && std::ranges::none_of(moved->map, [&](const ir::Affine& at) {
                 return at.uses(axis);
               });
      };
      if (value_.shape[axis].is(1)) continue;
      if (is_shared(operands_[0]) || is_shared(operands_[1])) return false;
      matrices *= value_.shape[axis].sample();
      longest = std::max(longest, value_.shape[axis].sample());
    }
    return matrices / longest > kMaxBatchCalls;
  }

  Tensor with_one_batch_axis() const {
    const int row = value_.rank() - 2;
    const auto joined = [&](Tensor x) {
      return reshape(
          x, {element_count(std::span(x.shape()).first(row)), x.extent(row), x.extent(row + 1)});
    };
    // The library reads a transposed right side as it lies, so it is copied as it lies.
    const Tensor b = operands_[1];
    const ir::View* moved = b.value().plain_view();
    const bool is_transposed =
        moved != nullptr && !moved->map.empty() && moved->map.back().stride(row).is(1);
    const Tensor right =
        is_transposed ? move_axis(joined(move_axis(b, row, row + 1)), 1, 2) : joined(b);
    return reshape(matmul(joined(operands_[0]), right), value_.shape);
  }

  const ir::Value& value_;
  ir::Epilogue epilogue_;
  std::vector<Tensor> operands_;
};

}  // namespace

ir::Graph suit_libraries(const ir::Graph& graph) {
  return rewrite(graph,
                 [&](ir::Builder&, ir::ValueId id,
                     const std::vector<Tensor>& operands) -> std::optional<Tensor> {
                   if (graph[id].epilogue() == nullptr) return std::nullopt;
                   SuitedCall call(graph[id], operands);
                   return graph[id].as<ir::Conv>() ? call.suited_conv() : call.suited_matmul();
                 });
}

}  // namespace strobe::cuda

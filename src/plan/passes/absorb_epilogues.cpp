#include <algorithm>
#include <cmath>

#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"
#include "plan/placement/layout.h"

namespace strobe::plan {
namespace {

using ir::kAbsent;
using ir::ScalarOp;
using ir::Tensor;

// A MatMul or Conv with its epilogue taken apart.
struct LibraryCall {
  explicit LibraryCall(Tensor call) : result(call), epilogue(*call.value().epilogue()) {
    if (epilogue.scale != kAbsent) scale = call.operand(epilogue.scale);
    if (epilogue.bias != kAbsent) bias = call.operand(epilogue.bias);
    if (epilogue.addend != kAbsent) addend = call.operand(epilogue.addend);
  }

  int channel_axis() const { return result.value().as<ir::Conv>() ? 1 : result.rank() - 1; }

  Tensor rebuild() {
    std::vector<Tensor> operands{result.operand(0), result.operand(1)};
    const auto append = [&](const std::optional<Tensor>& operand) {
      if (!operand) return kAbsent;
      operands.push_back(*operand);
      return static_cast<int>(operands.size()) - 1;
    };
    epilogue.scale = append(scale);
    epilogue.bias = append(bias);
    epilogue.addend = append(addend);
    ir::Primitive primitive = ir::MatMul{epilogue};
    if (const auto* conv = result.value().as<ir::Conv>()) {
      primitive = ir::Conv{conv->windows, conv->groups, epilogue, conv->exact};
    }
    return result.builder().add(std::move(primitive), operands, result.type(), result.shape(),
                                result.value().origins);
  }

  Tensor result;
  ir::Epilogue epilogue;
  std::optional<Tensor> scale, bias, addend;
};

// The vector that `x` repeats along every axis but one, if it is such a view.
std::optional<Tensor> repeated_vector(Tensor x, int axis) {
  const ir::View* repeat = x.value().plain_view();
  if (repeat == nullptr) return std::nullopt;
  for (int i = 0; i < x.rank(); ++i) {
    const bool used = std::ranges::any_of(repeat->map, [&](const auto& at) { return at.uses(i); });
    if (!x.extent(i).is(1) && used != (i == axis)) return std::nullopt;
  }
  ir::IndexMap map(x.rank());
  map[axis] = ir::Affine::of_axis(0);
  return view(x, map, {x.extent(axis)});
}

// Whether `x` is a whole tensor, or a view that only renames its axes. Anything else would have to
// be written out before it could be added, which saves nothing.
bool can_be_addend(Tensor x) {
  if (x.value().as<ir::Literal>()) return false;
  const ir::View* view = x.value().plain_view();
  if (view == nullptr) return !x.value().as<ir::View>();
  return is_dense(compose(row_major_address(x.operand(0).shape()), view->map), x.shape(),
                  row_major(x.rank()));
}

bool absorb_clamp(ir::Epilogue& epilogue, ScalarOp op, Tensor other) {
  const auto* literal = other.value().as<ir::Literal>();
  if (literal == nullptr || std::isnan(literal->value.real)) return false;
  const auto limit = static_cast<float>(literal->value.real);
  if (limit != literal->value.real) return false;
  for (float* end : {&epilogue.low, &epilogue.high}) {
    *end = op == ScalarOp::Max ? std::max(*end, limit) : std::min(*end, limit);
  }
  return true;
}

bool absorb(LibraryCall& call, ScalarOp op, Tensor other) {
  // Each time the call is built again with all its nodes, so an endless chain would be quadratic.
  constexpr size_t kMaxNodes = 64;
  if (call.result.value().origins.size() >= kMaxNodes) return false;
  if (op == ScalarOp::Max || op == ScalarOp::Min) return absorb_clamp(call.epilogue, op, other);
  if (call.epilogue.clamps() || (op != ScalarOp::Add && op != ScalarOp::Mul)) return false;
  const std::optional<Tensor> vector = repeated_vector(other, call.channel_axis());
  if (op == ScalarOp::Mul) {
    if (!vector || call.addend) return false;
    call.scale = call.scale ? *call.scale * *vector : *vector;
    if (call.bias) call.bias = *call.bias * *vector;
  } else if (vector) {
    call.bias = call.bias ? *call.bias + *vector : *vector;
  } else {
    if (call.addend || !can_be_addend(other)) return false;
    call.addend = other;
  }
  return true;
}

}  // namespace

ir::Graph absorb_epilogues(const ir::Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph,
                 [&](ir::Builder&, ir::ValueId id,
                     const std::vector<Tensor>& operands) -> std::optional<Tensor> {
                   const auto* map = graph[id].as<ir::Map>();
                   if (map == nullptr || operands.size() != 2) return std::nullopt;
                   for (const int side : {0, 1}) {
                     if (uses[graph[id].operands[side]] != 1 || !operands[side].value().epilogue())
                       continue;
                     LibraryCall call(operands[side]);
                     if (absorb(call, map->op, operands[1 - side])) return call.rebuild();
                   }
                   return std::nullopt;
                 });
}

}  // namespace strobe::plan

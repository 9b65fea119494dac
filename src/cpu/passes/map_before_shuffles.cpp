#include <algorithm>

#include "cpu/passes/passes.h"
#include "ir/movement.h"
#include "plan/placement/layout.h"

namespace strobe::cpu {
namespace {

using ir::Tensor;

// A Merge, perhaps transposed, of a view that splits the channels of some planes.
struct Shuffled {
  Tensor merged;
  ir::IndexMap map, inverse;

  Tensor split() const { return merged.operand(0); }
  const ir::IndexMap& split_map() const { return split().value().as<ir::View>()->map; }
  Tensor planes() const { return split().operand(0); }
};

std::optional<Shuffled> as_shuffled(Tensor x) {
  const ir::View* view = x.value().plain_view();
  const Tensor merged = view != nullptr ? x.operand(0) : x;
  if (!merged.value().as<ir::Merge>() || merged.operand(0).value().plain_view() == nullptr ||
      !alike(element_count(merged.shape()), element_count(x.shape())))
    return std::nullopt;
  Shuffled shuffled{merged, view != nullptr ? view->map : ir::identity_map(x.shape()),
                    ir::IndexMap(x.rank())};
  for (int axis = 0; axis < merged.rank(); ++axis) {
    if (merged.extent(axis).is(1)) continue;
    const std::optional<int> own = shuffled.map[axis].plain_axis();
    if (!own || !alike(x.extent(*own), merged.extent(axis))) return std::nullopt;
    shuffled.inverse[*own] = ir::Affine::of_axis(axis);
  }
  return shuffled;
}

bool repeats(const ir::Value& value) {
  if (value.as<ir::Literal>()) return true;
  const ir::View* view = value.plain_view();
  return view != nullptr && std::ranges::count_if(ir::axis_range(0, value.rank()), [&](int axis) {
                              return uses(view->map, axis);
                            }) <= 1;
}

// As one number for each channel of the planes, if it is that.
std::optional<Tensor> by_plane(Tensor x, const Shuffled& like) {
  const Tensor split = reshape(view(x, like.inverse, like.merged.shape()), like.split().shape());
  const ir::Affine& channel = like.split_map()[1];
  std::vector<int> axes = ir::axis_range(0, split.rank());
  const auto is_stray = [&](int axis) {
    return !channel.uses(axis) && uses(split.value().as<ir::View>()->map, axis);
  };
  if (split.value().plain_view() == nullptr || std::ranges::any_of(axes, is_stray))
    return std::nullopt;
  std::erase_if(axes, [&](int axis) { return !channel.uses(axis); });
  axes = plan::order_by_stride(axes, channel);
  ir::IndexMap map(split.rank());
  ir::Shape shape;
  for (const int axis : axes) {
    map[axis] = ir::Affine::of_axis(static_cast<int>(shape.size()));
    shape.push_back(split.extent(axis));
  }
  const ir::Size channels = like.planes().extent(1);
  if (!channel.offset.is(0) || !plan::is_dense(channel, split.shape(), axes) ||
      !alike(element_count(shape), channels))
    return std::nullopt;
  return broadcast(
      along_axis(reshape(view(split, map, shape), {channels}), 1, like.planes().rank()),
      like.planes().shape());
}

// An operand of the map in the shape of the planes.
std::optional<Tensor> before_shuffle(Tensor x, const Shuffled& like) {
  if (const auto* literal = x.value().as<ir::Literal>())
    return x.builder().literal(x.type(), literal->value, like.planes().shape());
  if (repeats(x.value())) return by_plane(x, like);
  const std::optional<Shuffled> own = as_shuffled(x);
  const auto are_same = [](const auto& a, const auto& b) { return same(a, b); };
  const bool matches = own && std::ranges::equal(own->map, like.map, are_same) &&
                       std::ranges::equal(own->split_map(), like.split_map(), are_same) &&
                       std::ranges::equal(own->split().shape(), like.split().shape(), are_same) &&
                       std::ranges::equal(own->planes().shape(), like.planes().shape(), are_same);
  return matches ? std::optional(own->planes()) : std::nullopt;
}

}  // namespace

void map_before_shuffles(ir::Graph& graph) {
  std::vector<bool> is_only_mapped(graph.size(), true);
  for (const ir::Output& output : graph.outputs) is_only_mapped[output.value] = false;
  // Whether it is a convolution's result that has been shuffled and perhaps mapped since.
  std::vector<bool> is_shuffled(graph.size());
  for (const ir::Value& value : graph.values) {
    for (const ir::ValueId operand : value.operands) {
      if (!value.as<ir::Map>()) is_only_mapped[operand] = false;
    }
  }
  std::vector<bool> moves(graph.size());
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    if (value.as<ir::Map>()) {
      const auto is_carried = [&](ir::ValueId operand) {
        return is_shuffled[operand] && is_only_mapped[operand];
      };
      const auto may_move = [&](ir::ValueId operand) {
        return is_carried(operand) || repeats(graph[operand]);
      };
      is_shuffled[id] = moves[id] = std::ranges::any_of(value.operands, is_carried) &&
                                    std::ranges::all_of(value.operands, may_move);
    } else if (value.as<ir::Merge>()) {
      const ir::Value& source = graph[value.operands[0]];
      is_shuffled[id] =
          source.plain_view() != nullptr && graph[source.operands[0]].as<ir::Conv>() &&
          alike(element_count(source.shape), element_count(graph[source.operands[0]].shape));
    } else if (value.plain_view() != nullptr) {
      is_shuffled[id] = is_shuffled[value.operands[0]];
    }
  }
  if (std::ranges::count(moves, true) == 0) return;
  rewrite(graph,
          [&](ir::Builder& builder, ir::ValueId id,
              const std::vector<Tensor>& operands) -> std::optional<Tensor> {
            if (!moves[id]) return std::nullopt;
            const auto carried = std::ranges::find_if(
                graph[id].operands, [&](ir::ValueId operand) { return is_shuffled[operand]; });
            const std::optional<Shuffled> like = as_shuffled(builder.rewritten(*carried));
            if (!like) return std::nullopt;
            std::vector<Tensor> earlier;
            for (const Tensor operand : operands) {
              const std::optional<Tensor> moved = before_shuffle(operand, *like);
              if (!moved) return std::nullopt;
              earlier.push_back(*moved);
            }
            const ir::Value& merge = like->merged.value();
            const Tensor mapped =
                builder.add(graph[id].primitive, earlier, graph[id].type, earlier[0].shape());
            const Tensor split = view(mapped, like->split_map(), like->split().shape());
            return view(
                builder.add(merge.primitive, {split}, graph[id].type, merge.shape, merge.origins),
                like->map, graph[id].shape);
          });
}

}  // namespace strobe::cpu

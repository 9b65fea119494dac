#include <map>
#include <set>

#include "base/transformed.h"
#include "ir/arithmetic.h"
#include "ir/movement.h"
#include "plan/passes/passes.h"
#include "plan/placement/layout.h"

namespace strobe::plan {
namespace {

// The device is asked again after each map, which is quadratic. A Q/DQ pair takes 5, and a
// quantiser puts one after each operator of a spelled activation.
constexpr size_t kMaxEpilogueMaps = 80;

// A contraction with some of the maps that follow it.
struct Absorbed {
  ValueId contraction;
  ir::Epilogue epilogue;
  std::vector<ValueId> operands;
  std::map<ValueId, int> results;  // The instruction of each value that it computes.
  ir::Origins dequantized;         // Of what it does to operands as it reads them.
};

class Absorber {
 public:
  Absorber(const ir::Graph& graph, const TakesEpilogue& takes, bool reads_codes)
      : graph_(graph),
        takes_(takes),
        reads_codes_(reads_codes),
        uses_(count_uses(graph)),
        users_(graph.size()),
        is_stored_(graph.size()),
        is_read_from_memory_(graph.size()) {
    for (const ir::Output& output : graph.outputs) is_read_from_memory_[output.value] = true;
    for (ValueId id = graph.size() - 1; id >= 0; --id) {
      const ir::Value& value = graph[id];
      if (value.contraction() || value.as<ir::Merge>() ||
          (value.plain_view() != nullptr && is_read_from_memory_[id])) {
        for (const ValueId operand : value.operands) is_read_from_memory_[operand] = true;
      }
    }
    for (ValueId id = 0; id < graph.size(); ++id) {
      const ir::Value& value = graph[id];
      is_stored_[id] = value.contraction() || value.as<ir::Attention>();
      for (const ValueId operand : value.operands) {
        users_[operand].push_back(id);
        if (value.as<ir::Map>() && is_stored_[operand]) is_stored_[id] = true;
      }
    }
  }

  // The longest run of maps that the device takes, and of which only the last is needed elsewhere.
  std::optional<Absorbed> follow(ValueId id) {
    const ir::Value& value = graph_[id];
    Absorbed all{id, value.contraction()->epilogue, value.operands};
    if (all.epilogue.empty())
      append(all.epilogue, {Reduction{ir::ScalarOp::Add}, {}, arithmetic_type(value.type)});
    all.results[id] = static_cast<int>(all.epilogue.size()) - 1;
    std::set<ValueId> next(users_[id].begin(), users_[id].end());
    int open_uses = uses_[id];
    std::optional<Absorbed> taken;
    while (!next.empty() && all.results.size() <= kMaxEpilogueMaps) {
      const ValueId user = next.extract(next.begin()).value();
      if (claimed_.contains(user) || !add(all, user)) break;
      for (const ValueId operand : graph_[user].operands)
        open_uses -= static_cast<int>(all.results.count(operand));
      if (open_uses == 0 &&
          takes_({graph_, value, all.epilogue, graph_[user].type, is_read_from_memory_[user]})) {
        taken = all;
      }
      open_uses += uses_[user];
      next.insert(users_[user].begin(), users_[user].end());
    }
    if (!taken) return std::nullopt;
    for (const auto& [member, instruction] : taken->results) claimed_.insert(member);
    return taken;
  }

 private:
  // How an epilogue would read an operand of the map. Anything but a scalar, a vector over the
  // channels or a whole tensor would have to be written out first, which saves nothing.
  std::optional<Affine> address_of(ValueId id, const ir::Value& map, const Absorbed& all) const {
    const ir::Value& contraction = graph_[all.contraction];
    const ir::View* view = graph_[id].plain_view();
    if (view != nullptr) {
      Order used = row_major(map.rank());
      std::erase_if(used, [&](int axis) { return !uses(view->map, axis); });
      if (used == Order{contraction.channel_axis()}) return Affine::of_axis(ir::kChannelAxis);
      if (used.empty()) return Affine{};
    }
    if (!is_whole(graph_, id)) return std::nullopt;
    // Only a residual, which is added in registers, is worth storing or laying out for the purpose.
    const ValueId source = view != nullptr ? graph_[id].operands[0] : id;
    const bool is_ready = graph_[source].operands.empty() ? contraction.as<ir::MatMul>() != nullptr
                                                          : uses_[source] > 1 || is_stored_[source];
    if (is_ready) return Affine::of_axis(ir::kResultAxis);
    const ir::LinearHead head = linear_head(all.epilogue);
    const bool is_residual =
        map.is_map(ir::ScalarOp::Add) && !head.addend && !head.clamps() && head.rest.empty();
    return is_residual ? std::optional(Affine::of_axis(ir::kResultAxis)) : std::nullopt;
  }

  // Whether it is whole bytes, cast to float and then moved or scaled by at most so many numbers.
  bool is_dequantized(ValueId id, int numbers = 2) const {
    const ir::Value& value = graph_[id];
    if (!value.as<ir::Map>() || value.type != DType::F32) return false;
    const ValueId first = value.operands[0];
    if (value.is_map(ir::ScalarOp::Cast)) {
      const DType type = graph_[first].type;
      return (type == DType::U8 || type == DType::I8) && is_stored_[first];
    }
    return numbers > 0 && (value.is_map(ir::ScalarOp::Sub) || value.is_map(ir::ScalarOp::Mul)) &&
           graph_[value.operands[1]].number() && is_dequantized(first, numbers - 1);
  }

  int append_dequantized(Absorbed& all, ValueId id) const {
    const ir::Value& value = graph_[id];
    if (value.type != DType::F32) {
      all.operands.push_back(id);
      const auto position = static_cast<int>(all.operands.size()) - 1;
      return append_load(all.epilogue, {{position, Affine::of_axis(ir::kResultAxis)}}, value.type);
    }
    if (const auto* literal = value.as<ir::Literal>())
      return append(all.epilogue, {*literal, {}, value.type});
    ir::unite(all.dequantized, value.origins);
    std::vector<int> operands = transformed(
        value.operands, [&](ValueId operand) { return append_dequantized(all, operand); });
    return append_map(all.epilogue, *value.as<ir::Map>(), std::move(operands), value.type);
  }

  bool add(Absorbed& all, ValueId id) const {
    const auto* map = graph_[id].as<ir::Map>();
    if (map == nullptr) return false;
    std::vector<int> operands;
    for (const ValueId operand : graph_[id].operands) {
      const DType type = graph_[operand].type;
      if (const auto known = all.results.find(operand); known != all.results.end()) {
        operands.push_back(known->second);
      } else if (const auto* literal = graph_[operand].as<ir::Literal>()) {
        operands.push_back(append(all.epilogue, {*literal, {}, arithmetic_type(type)}));
      } else if (reads_codes_ && is_dequantized(operand)) {
        operands.push_back(append_dequantized(all, operand));
      } else if (const auto address = address_of(operand, graph_[id], all)) {
        const auto position = static_cast<int>(all.operands.size());
        all.operands.push_back(operand);
        operands.push_back(append_load(all.epilogue, {{position, *address}}, type));
      } else {
        return false;
      }
    }
    all.results[id] = append_map(all.epilogue, *map, std::move(operands), graph_[id].type);
    return true;
  }

  const ir::Graph& graph_;
  const TakesEpilogue& takes_;
  bool reads_codes_;
  std::vector<int> uses_;
  std::vector<std::vector<ValueId>> users_;
  // Whether it is the result of a step, if every contraction takes the maps that follow it.
  std::vector<bool> is_stored_;
  std::vector<bool> is_read_from_memory_;
  std::set<ValueId> claimed_;
};

}  // namespace

void absorb_epilogues(ir::Graph& graph, const TakesEpilogue& takes, bool reads_codes) {
  Absorber absorber(graph, takes, reads_codes);
  std::map<ValueId, Absorbed> by_result;
  // Of two contractions that meet in a map, the later takes it, and neither has to be moved.
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    std::optional<Absorbed> all = graph[id].contraction() ? absorber.follow(id) : std::nullopt;
    if (all) by_result.emplace(all->results.rbegin()->first, std::move(*all));
  }
  if (by_result.empty()) return;
  rewrite(graph, [&](ir::Builder& builder, ValueId id, const auto&) -> std::optional<ir::Tensor> {
    const auto found = by_result.find(id);
    if (found == by_result.end()) return std::nullopt;
    const Absorbed& all = found->second;
    const ir::Value& value = graph[all.contraction];
    std::vector<ir::Tensor> operands =
        transformed(all.operands, [&](ValueId old) { return builder.rewritten(old); });
    for (const Instruction& instruction : all.epilogue) {
      const Load* load = instruction.as<Load>();
      if (load == nullptr || load->access.buffer < std::ssize(value.operands) ||
          load->access.address.uses(ir::kResultAxis)) {
        continue;
      }
      ir::Tensor& operand = operands[load->access.buffer];
      operand = load->access.address.uses(ir::kChannelAxis)
                    ? repeated_vector(operand, value.channel_axis()).value_or(operand)
                    : view(operand, IndexMap(operand.rank()), {});
    }
    ir::Origins origins = all.dequantized;
    for (const auto& [member, instruction] : all.results) ir::unite(origins, graph[member].origins);
    builder.set_origins(origins);
    ir::Contraction parts = *value.contraction();
    parts.epilogue = all.epilogue;
    return contract_as(value, parts, operands, graph[id].type);
  });
}

}  // namespace strobe::plan

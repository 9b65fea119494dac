#include "onnx/partition/partition.h"

#include <algorithm>
#include <limits>

#include "base/transformed.h"
#include "onnx/operator.h"
#include "onnx/partition/inner_values.h"
#include "onnx/partition/islands.h"

namespace strobe::onnx {
namespace {

// Each node gets the lowest level that its inputs allow, and the claimed nodes of a level form a
// group. These are the first levels at which a value is available in each way.
struct Levels {
  int on_device = 0;
  int to_other_providers = 0;
  int to_planner = 0;
};

bool has_only_integers(const Model& model, const Node& node) {
  const auto is_integer = [&](int id) {
    if (id == kAbsent) return true;
    const DType type = model.values[id].type.value_or(DType::F32);
    return !is_float(type) && type != DType::U64;  // A size is signed.
  };
  return std::ranges::all_of(node.inputs, is_integer) &&
         std::ranges::all_of(node.outputs, is_integer);
}

// Whether its result has just the values of its input, which the planner can then read instead.
// ORT's converter to float16 leaves such a Cast before the scales of a Resize.
bool keeps_floats(const Model& model, const Node& node) {
  if (node.op != "Cast" && node.op != "Identity") return false;
  const DType from = model.values[node.input(0)].type.value_or(DType::I64);
  const DType to = model.values[node.output(0)].type.value_or(DType::I64);
  const bool is_half = from == DType::F16 || from == DType::BF16;
  return (is_half && to == DType::F32) || (from == to && is_float(to) && !is_float8(to));
}

// Moves each node that depends on constants alone to the first group that uses its result. There it
// is folded; from an earlier group it would be copied out in every Run.
void sink_constants(const Model& model, const std::vector<Levels>& levels,
                    std::vector<int>& group_of) {
  std::vector<bool> is_constant = transformed(model.values, &Value::is_constant);
  std::vector<bool> sinks(model.nodes.size());
  for (size_t index = 0; index < model.nodes.size(); ++index) {
    const Node& node = model.nodes[index];
    sinks[index] =
        group_of[index] != kAbsent && find_operator(node)->measure == nullptr &&
        !touches_inner_value(model, node) &&
        std::ranges::all_of(node.inputs, [&](int id) { return id == kAbsent || is_constant[id]; });
    for (const int id : node.results()) is_constant[id] = sinks[index];
  }
  constexpr int kUnused = std::numeric_limits<int>::max();
  std::vector<int> due(model.values.size(), kUnused);  // The last group that may compute it.
  std::vector<bool> is_planned(model.values.size());   // Whether the planner needs its contents.
  for (size_t index = model.nodes.size(); index-- > 0;) {
    const Node& node = model.nodes[index];
    int latest = kUnused;
    bool plans = false;
    for (const int id : node.results()) {
      latest = std::min(latest, due[id]);
      plans = plans || is_planned[id];
    }
    if (sinks[index] && latest != kUnused) group_of[index] = std::max(group_of[index], latest);
    const Operator* entry = group_of[index] != kAbsent ? find_operator(node) : nullptr;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const int id = node.inputs[input];
      if (id == kAbsent) continue;
      if (entry != nullptr && (plans || std::ranges::count(entry->reads, input) != 0)) {
        is_planned[id] = true;
      }
      const bool stays = entry == nullptr || entry->measure != nullptr ||
                         (is_planned[id] && levels[id].to_planner > levels[id].on_device);
      due[id] = std::min(due[id], stays ? 0 : group_of[index]);
    }
    for (const int id : node.captures) due[id] = 0;
  }
}

// The group of each node, or kAbsent if it is declined or ORT drives it.
std::vector<int> assign_groups(const Model& model, const std::vector<std::string>& reasons) {
  std::vector<Levels> levels(model.values.size());
  std::vector<int> group_of(model.nodes.size(), kAbsent);
  const auto latest = [&](const std::vector<int>& values, int Levels::* way) {
    int level = 0;
    for (const int id : values) level = id == kAbsent ? level : std::max(level, levels[id].*way);
    return level;
  };

  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    Levels outputs;
    const bool is_declined = !reasons[index].empty();
    if (is_declined || find_operator(node)->lower == nullptr) {
      const int level = std::max(latest(node.inputs, &Levels::to_other_providers),
                                 latest(node.captures, &Levels::to_other_providers));
      outputs = {level, level, level};
    } else {
      const Operator& entry = *find_operator(node);
      // An operator that measures its inputs needs them all before its partition starts.
      int level = latest(
          node.inputs, entry.measure != nullptr ? &Levels::to_other_providers : &Levels::on_device);
      for (const int input : entry.reads) {
        level = std::max(level, latest({node.input(input)}, &Levels::to_planner));
      }
      outputs = {level, level + 1, entry.folds == Folds::Always ? level : level + 1};
      if ((entry.folds == Folds::Integers && has_only_integers(model, node)) ||
          keeps_floats(model, node)) {
        outputs.to_planner = std::max(level, latest(node.inputs, &Levels::to_planner));
      }
      group_of[index] = level;
    }
    for (const int id : node.results()) levels[id] = outputs;
  }
  sink_constants(model, levels, group_of);
  return group_of;
}

// The same, declining further nodes until no inner value leaves its group.
std::vector<int> settle_groups(const Model& model, std::vector<std::string>& reasons) {
  for (;;) {
    std::vector<int> group_of = assign_groups(model, reasons);
    if (confine_inner_values(model, group_of, reasons)) return group_of;
  }
}

// Islands come last, since they are only a consequence of the causes.
std::vector<Declined> list_declined(const Model& model, const std::vector<std::string>& causes,
                                    const std::vector<std::string>& reasons) {
  std::vector<Declined> listed;
  for (const bool is_cause : {true, false}) {
    for (size_t index = 0; index < reasons.size(); ++index) {
      if (!model.nodes[index].owner.empty()) continue;
      if (reasons[index].empty() || causes[index].empty() == is_cause) continue;
      listed.push_back({model.nodes[index].name, model.nodes[index].op, reasons[index]});
    }
  }
  return listed;
}

}  // namespace

Partitioning partition(const Model& model, bool weighs_copies) {
  // For each node, why it is declined, or "".
  std::vector<std::string> reasons = transformed(model.nodes, [&](const Node& node) {
    return node.owner.empty() ? refusal(model, node) : node.owner + " has it";
  });
  std::vector<int> group_of = settle_groups(model, reasons);
  const std::vector<std::string> causes = reasons;
  if (weighs_copies) decline_islands(model, reasons);
  if (reasons != causes) group_of = settle_groups(model, reasons);
  Partitioning result{.declined = list_declined(model, causes, reasons)};
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    const int group = group_of[index];
    if (group >= std::ssize(result.groups)) result.groups.resize(group + 1);
    if (group != kAbsent) result.groups[group].push_back(index);
    if (group == kAbsent && reasons[index].empty()) result.driven.push_back(index);
  }
  std::erase_if(result.groups, [](const auto& group) { return group.empty(); });
  return result;
}

}  // namespace strobe::onnx

#include "runtime/rehearsal.h"

#include <algorithm>
#include <array>
#include <list>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "base/transformed.h"
#include "base/try_to.h"

namespace strobe::runtime {
namespace {

using Extents = std::vector<int64_t>;
using Dimensions = std::map<std::string, int64_t, std::less<>>;

std::string axis_name(const onnx::Value& value, size_t axis) {
  return axis < value.axis_names.size() ? value.axis_names[axis] : "";
}

// Exporters also name an axis by a sum, such as "past_length + 1".
std::optional<int64_t> size_named(const std::string& name, const Dimensions& dimensions) {
  if (const auto whole = dimensions.find(name); whole != dimensions.end()) return whole->second;
  if (name.find('+') == std::string::npos) return std::nullopt;
  int64_t sum = 0;
  for (const std::string& term : terms_of(name, '+')) {
    const auto known = dimensions.find(term);
    const int64_t size = known != dimensions.end() ? known->second : extent_from(term);
    if (size < 0 || __builtin_add_overflow(sum, size, &sum)) return std::nullopt;
  }
  return sum;
}

// -1 stands for an extent that the dimensions do not settle.
Extents declared_shape(const onnx::Value& value, const Dimensions& dimensions) {
  Extents shape = value.dims.value_or(Extents{-1});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = size_named(axis_name(value, axis), dimensions).value_or(-1);
  }
  return shape;
}

bool is_settled(const Extents& shape) { return std::ranges::count(shape, -1) == 0; }

// The shape that the sizes give an input by its name. A dimension of the same name comes first.
const Extents* given_shape(const onnx::Value& input, const SizeSet& sizes) {
  const auto found = sizes.find(input.name);
  const bool is_dimension = found != sizes.end() && found->second.size() == 1 &&
                            std::ranges::count(input.axis_names, input.name) != 0;
  return found == sizes.end() || is_dimension ? nullptr : &found->second;
}

// Those that are given, and those that follow from the shapes that are.
Dimensions dimensions_of(const std::vector<onnx::Value>& inputs, const SizeSet& sizes) {
  Dimensions dimensions;
  for (const auto& [name, extents] : sizes) {
    if (extents.size() == 1) dimensions[name] = extents[0];
  }
  for (const onnx::Value& input : inputs) {
    const Extents* shape = given_shape(input, sizes);
    for (size_t axis = 0; shape != nullptr && axis < shape->size(); ++axis)
      dimensions.try_emplace(axis_name(input, axis), (*shape)[axis]);
  }
  dimensions.erase("");
  return dimensions;
}

void require_settled(const onnx::Value& input, const Extents* given, const Dimensions& dimensions) {
  if (given != nullptr) {
    const auto agree = [](int64_t declared, int64_t extent) {
      return declared < 0 || declared == extent;
    };
    if (!input.dims || std::ranges::equal(*input.dims, *given, agree)) return;
    const auto spelled = [](int64_t extent) { return extent < 0 ? "N" : std::to_string(extent); };
    fail("the option warm_up_shapes gives input '{}' the shape {}, but the model wants {}",
         input.name, join(*given, "x"), join(*input.dims, "x", spelled));
  }
  // One of unknown rank may be a scalar, which cannot be written.
  if (!input.dims) return;
  const Extents shape = declared_shape(input, dimensions);
  const size_t axis = std::ranges::find(shape, -1) - shape.begin();
  if (axis == shape.size()) return;
  const std::string name = axis_name(input, axis);
  fail("the option warm_up_shapes gives no size to axis {} of input '{}'; add {}", axis, input.name,
       name.empty() ? input.name + "=" + join(shape, "x", [](int64_t) { return 'N'; })
                    : name + "=N");
}

// A stage that is an If, with a condition that is not foreseen, is tried with both.
std::vector<std::vector<Foreseen>> variants_of(const onnx::Model& model,
                                               const std::vector<Foreseen>& inputs) {
  const onnx::Node& last = model.nodes.back();
  const size_t place = std::ranges::find(model.inputs, last.input(0)) - model.inputs.begin();
  if (!last.chooses || place == inputs.size() || inputs[place].elements) return {inputs};
  std::vector variants{inputs, inputs};
  variants[0][place].elements = Extents{1};
  variants[1][place].elements = Extents{0};
  return variants;
}

}  // namespace

// One graph's part of a rehearsal.
class Rehearsal::Walk {
 public:
  Walk(const Rehearsal& rehearsal, const Graph& graph, const Dimensions& dimensions,
       const Visit& visit, const Walk* outer)
      : rehearsal_(rehearsal),
        graph_(graph),
        dimensions_(dimensions),
        visit_(visit),
        outer_(outer) {}

  void set(const std::string& name, Foreseen tensor) { known_[name] = std::move(tensor); }

  // Gives the number of stages that it had to pass over.
  int64_t go() {
    struct Waiting {
      std::vector<std::string> operands, outputs;
      Stage* stage;
      const Driven* node;
    };
    std::list<Waiting> waiting;
    for (const auto& stage : graph_.stages) {
      const auto name = [&](int id) { return stage->model().values[id].name; };
      waiting.push_back({transformed(stage->model().inputs, name),
                         transformed(stage->model().outputs, name), stage.get()});
    }
    for (const Driven& node : graph_.driven)
      waiting.push_back({node.operands, node.outputs, nullptr, &node});
    std::set<std::string> unmade;
    for (const Waiting& each : waiting) unmade.insert(each.outputs.begin(), each.outputs.end());
    const auto is_unmade = [&](const std::string& name) { return unmade.contains(name); };
    int64_t passed_over = 0;
    for (auto next = waiting.begin(); next != waiting.end();) {
      if (std::ranges::any_of(next->operands, is_unmade)) {
        ++next;
        continue;
      }
      if (next->node != nullptr) {
        drive(*next->node);
      } else if (!enter(*next->stage, outer_ != nullptr || waiting.size() > 1)) {
        ++passed_over;
      }
      for (const std::string& name : next->outputs) unmade.erase(name);
      waiting.erase(next);
      next = waiting.begin();
    }
    return passed_over;
  }

 private:
  const Foreseen* find(const std::string& name) const {
    for (const Walk* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = scope->known_.find(name); found != scope->known_.end())
        return &found->second;
    }
    return nullptr;
  }

  bool enter(Stage& stage, bool wants_outputs) {
    const onnx::Model& model = stage.model();
    std::vector<Foreseen> inputs;
    for (const int id : model.inputs) {
      const Foreseen* known = find(model.values[id].name);
      inputs.push_back(known != nullptr
                           ? *known
                           : Foreseen{.shape = declared_shape(model.values[id], dimensions_),
                                      .is_default = stage.default_of(inputs.size()) != nullptr});
      if (!inputs.back().is_default && !is_settled(inputs.back().shape)) return false;
    }
    const auto names = transformed(model.outputs, [&](int id) { return model.values[id].name; });
    Outcomes outcomes;
    std::exception_ptr failure;
    for (const std::vector<Foreseen>& variant : variants_of(model, inputs)) {
      try {
        auto outputs = wants_outputs ? stage.foresee(variant) : std::vector<Foreseen>();
        visit_(stage, variant);
        outcomes.emplace_back(outputs.begin(), outputs.end());
      } catch (const Unforeseen&) {
        return false;
      } catch (const Error&) {
        failure = std::current_exception();
      }
    }
    if (outcomes.empty()) std::rethrow_exception(failure);
    set_agreed(names, outcomes);
    return true;
  }

  // For each way that a Run may go, the outputs that are known.
  using Outcomes = std::vector<std::vector<std::optional<Foreseen>>>;

  void set_agreed(const std::vector<std::string>& names, const Outcomes& outcomes) {
    for (size_t place = 0; place < names.size(); ++place) {
      std::optional<Foreseen> agreed;
      bool differs = false;
      for (const auto& outputs : outcomes) {
        const std::optional<Foreseen> made = place < outputs.size() ? outputs[place] : std::nullopt;
        if (!made) continue;
        if (!agreed) agreed = made;
        differs = differs || agreed->shape != made->shape;
        if (agreed->elements != made->elements) agreed->elements.reset();
      }
      if (agreed && !differs) set(names[place], std::move(*agreed));
    }
  }

  void drive(const Driven& node) {
    const Foreseen* condition = node.op == "If" ? find(node.operands.at(0)) : nullptr;
    std::string untaken;
    if (condition != nullptr && condition->elements && condition->elements->size() == 1)
      untaken = (*condition->elements)[0] != 0 ? "else_branch" : "then_branch";
    Outcomes outcomes;
    for (const auto& [attribute, path] : node.bodies) {
      const auto found = rehearsal_.graphs_.find(path);
      if (attribute == untaken || found == rehearsal_.graphs_.end()) continue;
      const Graph& body = found->second;
      Walk walk(rehearsal_, body, dimensions_, visit_, this);
      if (!try_to([&] { walk.go(); }) || node.op != "If") continue;
      outcomes.push_back(transformed(body.outputs, [&](const std::string& name) {
        return walk.find(name) != nullptr ? std::optional(*walk.find(name)) : std::nullopt;
      }));
    }
    set_agreed(node.outputs, outcomes);
  }

  const Rehearsal& rehearsal_;
  const Graph& graph_;
  const Dimensions& dimensions_;
  const Visit& visit_;
  const Walk* outer_;
  std::unordered_map<std::string, Foreseen> known_;
};

bool Rehearsal::has_static_inputs() const {
  return std::ranges::all_of(graphs_.at("").inputs, [](const onnx::Value& input) {
    return is_settled(declared_shape(input, {}));
  });
}

void Rehearsal::check(const SizeSet& sizes) const {
  const std::vector<onnx::Value>& inputs = graphs_.at("").inputs;
  std::set<std::string> named;
  std::set<std::string> terms;
  for (const onnx::Value& input : inputs) {
    if (given_shape(input, sizes) != nullptr) terms.insert(input.name);
    for (const std::string& name : input.axis_names) {
      if (!name.empty()) named.insert(name);
      for (std::string& term : terms_of(name, '+')) terms.insert(std::move(term));
    }
  }
  for (const auto& entry : sizes) {
    require(named.contains(entry.first) || terms.contains(entry.first),
            "the option warm_up_shapes names '{}', which is no input or dimension of the model; "
            "its named dimensions are {}",
            entry.first, named.empty() ? "none" : join(named));
  }
  const Dimensions dimensions = dimensions_of(inputs, sizes);
  for (const onnx::Value& input : inputs)
    require_settled(input, given_shape(input, sizes), dimensions);
}

// A batch of one with equal lengths suits most models. In a decoder, one length is the sum of two.
// Where axes have no names, only equal extents are sure to agree.
std::optional<SizeSet> Rehearsal::guess() const {
  constexpr size_t kMaxDoubled = 8;
  constexpr std::array<std::pair<int64_t, int64_t>, 4> kGuesses{
      {{1, 64}, {1, 224}, {1, 1}, {512, 512}}};
  const std::vector<onnx::Value>& inputs = graphs_.at("").inputs;
  std::set<std::string> names{""};
  std::set<std::string> batches;
  for (const onnx::Value& input : inputs) {
    if (input.axis_names.size() > 1) batches.insert(input.axis_names[0]);
    if (names.size() <= kMaxDoubled) names.insert(input.axis_names.begin(), input.axis_names.end());
  }
  batches.erase("");
  for (const auto& [batch, length] : kGuesses) {
    for (const std::string& doubled : names) {
      SizeSet sizes;
      for (const onnx::Value& input : inputs) {
        Extents shape = input.dims.value_or(Extents());
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          const std::string name = axis_name(input, axis);
          if (shape[axis] >= 0) continue;
          const bool is_batch = batches.contains(name) || (axis == 0 && shape.size() > 1);
          shape[axis] = (is_batch ? batch : length) * (!name.empty() && name == doubled ? 2 : 1);
        }
        sizes[input.name] = shape;
      }
      if (try_to([&] { go_through(sizes, &Stage::foresee); })) return sizes;
    }
  }
  return std::nullopt;
}

int64_t Rehearsal::go_through(const SizeSet& sizes, const Visit& visit) const {
  const Graph& main = graphs_.at("");
  const Dimensions dimensions = dimensions_of(main.inputs, sizes);
  Walk walk(*this, main, dimensions, visit, nullptr);
  for (const onnx::Value& input : main.inputs) {
    const Extents* given = given_shape(input, sizes);
    walk.set(input.name, {given != nullptr ? *given : declared_shape(input, dimensions)});
  }
  return walk.go();
}

}  // namespace strobe::runtime

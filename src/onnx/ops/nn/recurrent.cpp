// RNN, GRU, LSTM and DynamicQuantizeLSTM. The input's share of every gate is one product for all
// time steps; the rest is the body of a recurrence.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "ir/routines.h"
#include "onnx/ops/quantization/quantization.h"

namespace strobe::onnx {
namespace {

struct GateFunction {
  std::string_view name;
  Tensor (*formula)(Tensor x, float alpha, float beta);
  // How many of alpha and beta it takes from the node's lists, and their defaults.
  int parameters = 0;
  float alpha = 0, beta = 0;

  Tensor operator()(Tensor x) const { return formula(x, alpha, beta); }
};

constexpr std::array<GateFunction, 11> kGateFunctions{{
    {"Relu", [](Tensor x, float, float) { return maximum(x, 0); }},
    {"Tanh", [](Tensor x, float, float) { return tanh(x); }},
    {"Sigmoid", [](Tensor x, float, float) { return apply_operator("Sigmoid", {x}); }},
    {"Affine", [](Tensor x, float a, float b) { return x * a + b; }, 2, 1},
    {"LeakyRelu", [](Tensor x, float a, float) { return select(less(x, 0), x * a, x); }, 1, 0.01F},
    {"ThresholdedRelu", [](Tensor x, float a, float) { return select(less(a, x), x, 0); }, 1, 1},
    {"ScaledTanh", [](Tensor x, float a, float b) { return tanh(x * b) * a; }, 2, 1, 1},
    {"HardSigmoid", [](Tensor x, float a, float b) { return clamp(x * a + b, 0, 1); }, 2, 0.2F,
     0.5F},
    {"Elu", [](Tensor x, float a, float) { return apply_operator("Elu", {x}, {{"alpha", a}}); }, 1,
     1},
    {"Softsign", [](Tensor x, float, float) { return x / (abs(x) + 1); }},
    {"Softplus", [](Tensor x, float, float) { return apply_operator("Softplus", {x}); }},
}};

// In any case of letters, as ORT allows. Null if there is none.
const GateFunction* find_gate_function(std::string_view name) {
  const auto* found = std::ranges::find_if(kGateFunctions, [&](const GateFunction& known) {
    return lower_case(known.name) == lower_case(name);
  });
  return found != kGateFunctions.end() ? found : nullptr;
}

// What one time step of one direction sees. Gates lie side by side along axis 1.
struct Cell {
  const Node& node;
  std::span<const GateFunction> activations;
  std::vector<Tensor> states;
  Tensor from_input;
  Tensor weights;                // [hidden, gates * hidden]
  std::optional<Tensor> vector;  // A GRU's recurrent bias, or an LSTM's peepholes.
  // The scale and the zero point, if the weights are codes.
  std::vector<Tensor> coding;

  Tensor from_state() const {
    if (coding.empty()) return matmul(states[0], weights);
    return scaled_matmul(quantize_dynamically(states[0]), {weights, coding[0], coding[1]});
  }
  Tensor gates(Tensor x, int first, int count = 1) const {
    const Size hidden = states[0].extent(1);
    return slice(x, x.rank() - 1, hidden * first, hidden * count);
  }
  Tensor activate(int which, Tensor x) const {
    if (!node.attributes.contains("clip")) return activations[which](x);
    return activations[which](clamp(x, -node.real("clip", 0), node.real("clip", 0)));
  }
};

std::vector<Tensor> rnn(const Cell& cell) {
  return {cell.activate(0, cell.from_state() + cell.from_input)};
}

std::vector<Tensor> gru(const Cell& cell) {
  const Tensor h = cell.states[0];
  const auto from_state = [&](Tensor state, int first, int count) {
    const Tensor product = matmul(state, cell.gates(cell.weights, first, count));
    return cell.vector ? product + cell.gates(*cell.vector, first, count) : product;
  };
  const bool resets_after = cell.node.flag("linear_before_reset");
  const Tensor products = from_state(h, 0, resets_after ? 3 : 2);
  const auto gate = [&](int index) {
    return cell.activate(0, cell.gates(products, index) + cell.gates(cell.from_input, index));
  };
  const Tensor reset =
      resets_after ? gate(1) * cell.gates(products, 2) : from_state(gate(1) * h, 2, 1);
  const Tensor candidate = cell.activate(1, reset + cell.gates(cell.from_input, 2));
  const Tensor update = gate(0);
  return {(1 - update) * candidate + update * h};
}

// The gates and the peepholes are in the order input, output, forget.
std::vector<Tensor> lstm(const Cell& cell) {
  const Tensor sums = cell.from_state() + cell.from_input;
  const auto gate = [&](int index, Tensor memory) {
    const Tensor sum = cell.gates(sums, index);
    return cell.activate(0, cell.vector ? sum + cell.gates(*cell.vector, index) * memory : sum);
  };
  const Tensor old = cell.states[1];
  const Tensor input = gate(0, old);
  const Tensor forget = cell.node.flag("input_forget") ? 1 - input : gate(2, old);
  const Tensor memory = forget * old + input * cell.activate(1, cell.gates(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Network {
  std::vector<Tensor> (*step)(const Cell&);
  int gates, states;
  std::vector<std::string> activations;  // Of one direction, by default.
  // Whether W and R are transposed codes, and what they multiply is quantised too.
  bool is_quantized = false;
};

std::vector<GateFunction> activations_of(const Node& node, const Network& network, int directions) {
  auto names = node.attribute<std::vector<std::string>>("activations");
  if (names.empty()) {
    names = network.activations;
    names.insert(names.end(), network.activations.begin(), network.activations.end());
  }
  require(names.size() >= directions * network.activations.size(),
          "{} activations are given, and {} are needed", names.size(),
          directions * network.activations.size());
  const auto alphas = node.attribute<std::vector<float>>("activation_alpha");
  const auto betas = node.attribute<std::vector<float>>("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> all;
  for (const std::string& name : names) {
    GateFunction& next = all.emplace_back(*find_gate_function(name));
    if (next.parameters > 0 && alpha != alphas.end()) next.alpha = *alpha++;
    if (next.parameters > 1 && beta != betas.end()) next.beta = *beta++;
  }
  return all;
}

// A node's inputs, checked, with time or direction as the first axis of each.
class Layer {
 public:
  Layer(Call& x, Network network)
      : x_(x),
        network_(std::move(network)),
        directions_(x.node().text("direction", "forward") == "bidirectional" ? 2 : 1),
        activations_(activations_of(x.node(), network_, directions_)) {
    require_rank(x[0], 3, "X");
    require_rank(x[2], 3, "R");
    const Size hidden = x[2].extent(network_.is_quantized ? 1 : 2);
    const Size width = hidden * network_.gates;
    require(
        !x.node().attributes.contains("hidden_size") || hidden == x.node().integer("hidden_size"),
        "R has the shape {}, which does not fit hidden_size", describe(x[2].shape()));
    const auto of_depth = [&](Size depth) {
      return network_.is_quantized ? Shape{directions_, depth, width}
                                   : Shape{directions_, width, depth};
    };
    require_shape(x[1], of_depth(x[0].extent(2)), "W");
    require_shape(x[2], of_depth(hidden), "R");
    for (int input = 8; network_.is_quantized && input < 12; ++input) {
      require_shape(x[input], x[input].rank() == 2 ? Shape{directions_, width} : Shape{directions_},
                    "a scale or zero point");
    }
    if (x.has(3)) require_shape(x[3], {directions_, width * 2}, "B");
    if (x.has(7)) require_shape(x[7], {directions_, hidden * 3}, "P");
    state_shape_ = {swap_layout(x[0]).extent(1), hidden};
    if (x.has(4)) require_shape(x[4], {state_shape_[0]}, "sequence_lens");
    for (int state = 0; state < network_.states; ++state) {
      if (!x.has(5 + state)) continue;
      Shape shape{directions_, state_shape_[0], hidden};
      if (x.node().flag("layout")) std::swap(shape[0], shape[1]);
      require_shape(x[5 + state], shape, state == 0 ? "initial_h" : "initial_c");
    }
  }

  Tensor lower() {
    const Size steps = swap_layout(x_[0]).extent(0);
    // [steps, batch, 1]. A finished sequence keeps its state, and in reverse waits for its start.
    std::optional<Tensor> running;
    if (x_.has(4)) {
      const Tensor lengths = along_axis(check_range(x_[4], 0, steps, "sequence length"), 1, 3);
      running = less(indices_along(x_.builder(), steps, 0, 3), lengths);
    }
    std::vector<Tensor> outputs;
    std::vector<std::vector<Tensor>> finals(network_.states);
    if (network_.is_quantized) {
      // As in ORT, the range is that of the steps at which any sequence still runs.
      input_codes_ = quantize_dynamically(
          running ? select(reduce(ScalarOp::Max, *running, {1}), x_[0], 0) : x_[0]);
    }
    for (int direction = 0; direction < directions_; ++direction) {
      const bool reverse = direction == 1 || x_.node().text("direction", "forward") == "reverse";
      const std::vector<Tensor> stacks = run(direction, reverse, running);
      outputs.push_back(insert_axis(running ? select(*running, stacks[0], 0) : stacks[0], 1));
      for (int state = 0; state < network_.states; ++state) {
        // An empty sequence ends in zeros, as in ORT.
        Tensor last =
            x_.builder().number(stacks[0].type(), 0, {1, state_shape_[0], state_shape_[1]});
        if (!steps.is(0)) {
          last = slice(stacks[state], 0, reverse ? 0 : steps - 1, 1);
          if (running) last = select(slice(*running, 0, 0, 1), last, 0);
        }
        finals[state].push_back(last);
      }
    }
    for (int state = 0; state < network_.states; ++state) {
      x_.set(1 + state, swap_layout(ir::concat(finals[state], 0)));
    }
    const Tensor all = ir::concat(outputs, 1);
    return x_.node().flag("layout") ? move_axis(all, 2, 0) : all;
  }

 private:
  Tensor swap_layout(Tensor x) const { return x_.node().flag("layout") ? move_axis(x, 1, 0) : x; }

  // One direction's weights, whose scale and zero point are the inputs from `first` on.
  Quantized codes_of(int input, int first, int direction) const {
    const auto own = [&](Tensor x) { return squeeze(slice(x, 0, direction, 1), {0}); };
    const auto parameter = [&](Tensor all) {
      const std::optional<double> number = uniform_value(all);
      return number ? like(all, *number) : own(all);
    };
    return {own(x_[input]), parameter(x_[first]), parameter(x_[first + 1])};
  }

  std::vector<Tensor> run(int direction, bool reverse, std::optional<Tensor> running) const {
    const auto own = [&](Tensor x) { return squeeze(slice(widen(x), 0, direction, 1), {0}); };
    Tensor from_input = input_codes_
                            ? scaled_matmul(*input_codes_, codes_of(1, 8, direction))
                            : matmul(widen(swap_layout(x_[0])), transpose(own(x_[1]), {1, 0}));
    std::vector<Tensor> wholes;
    std::vector<Tensor> coding;
    if (input_codes_) {
      const auto [codes, scale, zero] = codes_of(2, 10, direction);
      wholes = {codes};
      coding = {scale, zero};
    } else {
      wholes = {transpose(own(x_[2]), {1, 0})};
    }
    // A number is written in the body, where the device's passes see it.
    std::ranges::copy_if(coding, std::back_inserter(wholes),
                         [](Tensor x) { return !x.value().number(); });
    const size_t of_weights = wholes.size();
    if (x_.has(3)) {
      const Size width = from_input.extent(2);
      const Tensor bias = slice(own(x_[3]), 0, 0, width);
      const Tensor recurrent_bias = slice(own(x_[3]), 0, width, width);
      if (network_.step == gru) wholes.push_back(recurrent_bias);
      from_input = from_input + (network_.step == gru ? bias : bias + recurrent_bias);
    }
    if (x_.has(7)) wholes.push_back(own(x_[7]));
    std::vector<Tensor> initial;
    initial.reserve(network_.states);
    for (int input = 5; input < 5 + network_.states; ++input) {
      initial.push_back(x_.has(input) ? own(swap_layout(x_[input]))
                                      : x_.builder().number(from_input.type(), 0, state_shape_));
    }
    std::vector<Tensor> sequences{from_input};
    if (running) sequences.push_back(*running);

    const size_t each = network_.activations.size();
    return recur(initial, sequences, wholes, reverse, [&](const std::vector<Tensor>& inputs) {
      const auto slices = inputs.begin() + network_.states;
      Cell cell{x_.node(),
                std::span(activations_).subspan(direction * each, each),
                {inputs.begin(), slices},
                slices[0],
                slices[std::ssize(sequences)],
                wholes.size() > of_weights ? std::optional(inputs.back()) : std::nullopt};
      auto whole = slices + std::ssize(sequences);
      for (const Tensor outer : coding) {
        const std::optional<double> number = outer.value().number();
        cell.coding.push_back(number ? whole->builder().number(outer.type(), *number) : *++whole);
      }
      std::vector<Tensor> next = network_.step(cell);
      // The last first, so that the kernel of the first can store the others on its way.
      for (size_t state = next.size(); running && state-- > 0;) {
        next[state] = select(slices[1], next[state], cell.states[state]);
      }
      return next;
    });
  }

  Call& x_;
  Network network_;
  int directions_;
  std::vector<GateFunction> activations_;
  Shape state_shape_;
  std::optional<Quantized> input_codes_;
};

std::string refuse_unknown(const Model&, const Node& node) {
  for (const std::string& name : node.attribute<std::vector<std::string>>("activations")) {
    if (!find_gate_function(name)) {
      return fmt::format("the activation '{}' is not supported; use one that ONNX lists for RNN",
                         name);
    }
  }
  return unless_one_of(node, "direction", {"forward", "reverse", "bidirectional"});
}

Operator network(std::string_view name, Tensor (*lower)(Call&),
                 std::vector<std::string_view> attributes) {
  attributes.insert(attributes.end(), {"activation_alpha", "activation_beta", "activations", "clip",
                                       "direction", "hidden_size", "layout"});
  return {.name = name,
          .lower = lower,
          .attributes = std::move(attributes),
          .refuse = refuse_unknown,
          .declines = "an unknown activation or direction"};
}

}  // namespace

Operators recurrent_operators() {
  return {
      network("RNN", [](Call& x) { return Layer(x, {rnn, 1, 1, {"Tanh"}}).lower(); }, {}),
      network("GRU", [](Call& x) { return Layer(x, {gru, 3, 1, {"Sigmoid", "Tanh"}}).lower(); },
              {"linear_before_reset"}),
      network("LSTM",
              [](Call& x) { return Layer(x, {lstm, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).lower(); },
              {"input_forget"}),
      with_counts(
          12, 3,
          network("com.microsoft.DynamicQuantizeLSTM",
                  [](Call& x) {
                    return Layer(x, {lstm, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, true}).lower();
                  },
                  {"input_forget"})),
  };
}

}  // namespace strobe::onnx

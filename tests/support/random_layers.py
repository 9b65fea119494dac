"""Random graphs with whole layers, quantisation, control flow and data-dependent shapes too."""

import numpy as np
from onnx import TensorProto, helper

from harness import ints
from random_graphs import RandomGraph

MICROSOFT = {"domain": "com.microsoft"}


class RandomNetwork(RandomGraph):
    def rank(self, x):
        return self.shapes[x].shape[1]

    def number(self, value, dtype=np.float32):
        return self.constant(np.array(value, dtype))

    def exact_tensor(self):
        return self.pick([name for name in self.shapes if name in self.exact][-3:])

    def bounded(self, x):
        """Layers that multiply their input by itself would magnify rounding errors without it."""
        return self.emit("Tanh", [x])

    def add_function(self, x):
        ops = ["Asinh", "Atan", "Celu", "Gelu", "HardSwish", "Mish", "Softplus", "Softsign"]
        self.emit(self.pick(ops), [x], self.shapes[x])

    def add_fused_activation(self, x):
        if width := self.fixed(x, -1):
            inputs = [x, self.weight(width)]
            self.emit(self.pick(["BiasGelu", "FastGelu"]), inputs, self.shapes[x], **MICROSOFT)

    def add_norm(self, x):
        if not (width := self.fixed(x, -1)):
            return
        shapes, scale = self.shapes[x], self.weight(width)
        if self.rank(x) in (2, 3) and self.random.random() < 0.6:
            skip = self.pick([k for k, s in self.shapes.items() if np.array_equal(s, shapes)])
            op = self.pick(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
            inputs = [self.bounded(x), self.bounded(skip), scale, self.weight(width)]
            self.emit(op, inputs, shapes, epsilon=0.1, **MICROSOFT)
        else:
            op = self.pick(["LayerNormalization", "RMSNormalization"])
            self.emit(op, [self.bounded(x), scale], shapes, epsilon=0.1)

    def add_attention(self, x):
        shapes, causal = self.shapes[x], self.pick([0, 1])
        if self.rank(x) == 4:
            q = self.bounded(x)
            shared = self.emit("ReduceMean", [q, self.constant(ints(1))])
            k = self.pick([q, shared])
            self.emit("Attention", [q, k, k], shapes, is_causal=causal)
        elif self.rank(x) == 3 and (width := self.fixed(x, 2)):
            inputs = [self.bounded(x), self.weight(width, 24), self.weight(24)]
            heads = {"num_heads": self.pick([1, 2, 4]), "unidirectional": causal}
            self.emit("Attention", inputs, self.resized(x, 2, 8), **heads, **MICROSOFT)

    def add_rotary(self, x):
        width = self.fixed(x, -1)
        if self.rank(x) in (3, 4) and width and width % 2 == 0:
            rows = int(self.shapes[x][:, -2].max()) + 3
            inputs = [x, self.constant(ints(3)), *(self.weight(rows, width // 2) for _ in "cs")]
            interleaved = self.pick([0, 1])
            self.emit(
                "RotaryEmbedding", inputs, self.shapes[x], interleaved=interleaved, **MICROSOFT
            )

    def add_quantization(self, _):
        x = self.exact_tensor()
        axis, dtype = self.axis(self.shapes[x]), self.pick([np.uint8, np.int8, np.int16])
        shape = self.pick([(), (self.fixed(x, axis) or 1,)])
        scale = self.number(self.random.uniform(0.01, 0.1, shape))
        zeros = [self.number(self.random.integers(0, 100, shape), dtype) for _ in range(2)]
        stored = self.emit("QuantizeLinear", [x, scale, zeros[0]], axis=axis)
        self.emit("DequantizeLinear", [stored, scale, self.pick(zeros)], self.shapes[x], axis=axis)

    def add_integer_product(self, _):
        x = self.exact_tensor()
        if self.rank(x) > 2 and (depth := self.fixed(x, 1)) and self.random.random() < 0.5:
            spatial = self.rank(x) - 2
            op, shape, shapes = "ConvInteger", (4, depth, *[3] * spatial), self.resized(x, 1, 4)
            attributes = {"pads": [1] * 2 * spatial}
        elif depth := self.fixed(x, -1):
            op, shape, shapes, attributes = "MatMulInteger", (depth, 5), self.resized(x, -1, 5), {}
        else:
            return
        stored = self.emit("DynamicQuantizeLinear", [x], results=3)
        weights = self.number(self.random.integers(0, 256, shape), np.uint8)
        inputs = [stored, weights, f"{stored}_2", self.number(130, np.uint8)]
        self.side_outputs.append(sums := self.emit(op, inputs, **attributes))
        real = self.emit("Cast", [sums], to=TensorProto.FLOAT)
        scale = self.emit("Mul", [f"{stored}_1", self.number(0.01 / np.sqrt(depth))])
        self.emit("Mul", [real, scale], shapes)

    def add_transposed_conv(self, x):
        spatial = self.rank(x) - 2
        if 0 < spatial < 3 and (channels := self.fixed(x, 1)):
            group, stride = self.pick([1, channels]), self.pick([1, 2, 3])
            side, pad = self.pick([(1, 0), (2, 0), (3, 1), (4, 1)])
            shapes = self.resized(x, 1, 2 * group)
            shapes[:, 2:] = (shapes[:, 2:] - 1) * stride + side - 2 * pad
            inputs = [x, self.weight(channels, 2, *[side] * spatial), self.weight(2 * group)]
            window = {"strides": [stride] * spatial, "pads": [pad] * 2 * spatial}
            self.emit("ConvTranspose", inputs, shapes, group=group, **window)

    def add_resize(self, x):
        if self.rank(x) in (2, 4):
            factors = [1, 1, self.pick([1, 2, 3]), 2][-self.rank(x) :]
            mode = self.pick(["nearest", "linear", "cubic"])
            self.emit("Resize", [x, "", self.number(factors)], self.shapes[x] * factors, mode=mode)

    def add_tile(self, x):
        repeats = self.random.integers(1, 3, self.rank(x))
        self.emit("Tile", [x, self.constant(repeats)], self.shapes[x] * repeats)

    def add_triangle(self, x):
        if self.rank(x) > 1:
            diagonal = self.number(self.pick([-1, 0, 2]), np.int64)
            self.emit("Trilu", [x, diagonal], self.shapes[x], upper=self.pick([0, 1]))

    def add_einsum(self, x):
        axis, letters = self.axis(self.shapes[x]), "abcde"[: self.rank(x)]
        if depth := self.fixed(x, axis):
            order = self.random.permutation(self.rank(x))
            result = "".join(letters.replace(letters[axis], "z")[i] for i in order)
            equation = f"{letters},z{letters[axis]}->{result}"
            shapes = self.resized(x, axis, 6)[:, order]
            self.emit("Einsum", [x, self.weight(6, depth)], shapes, equation=equation)

    def add_top_k(self, x):
        axis = self.axis(self.shapes[x])
        count = int(min(self.pick([1, 3, 30]), self.shapes[x][:, axis].min()))
        inputs, shapes = [x, self.constant(ints(count))], self.resized(x, axis, count)
        top = self.emit("TopK", inputs, shapes, 2, axis=axis, largest=self.pick([0, 1]))
        if top != x and x in self.exact:
            self.side_outputs.append(f"{top}_1")

    def add_scatter(self, x):
        least = self.shapes[x].min(0)
        reduction = self.pick(["none", "add", "max"])
        if self.random.random() < 0.5:
            rows = self.random.permutation(least[0])[:3]
            picked = self.constant(self.random.integers(0, least[0], len(rows)))
            updates = self.bounded(self.emit("Gather", [x, picked]))
            inputs = [x, self.constant(rows[:, None]), updates]
            self.emit("ScatterND", inputs, self.shapes[x], reduction=reduction)
            return
        axis = self.axis(self.shapes[x])
        indices = self.random.random(least).argsort(axis).take(range(min(2, least[axis])), axis)
        inputs = [x, self.constant(indices), self.weight(*indices.shape)]
        self.emit("ScatterElements", inputs, self.shapes[x], axis=axis, reduction=reduction)

    def add_recurrence(self, x):
        if self.rank(x) == 3 and (width := self.fixed(x, 2)):
            op, gates = self.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
            direction = self.pick(["forward", "reverse", "bidirectional"])
            ways, size = 2 if direction == "bidirectional" else 1, self.pick([3, 16])
            weights = [self.weight(ways, gates * size, n) for n in (width, size)]
            inputs = [self.bounded(x), *weights, self.weight(ways, 2 * gates * size)]
            shapes = np.insert(self.resized(x, 2, size), 1, ways, 1)
            self.emit(op, inputs, shapes, hidden_size=size, direction=direction)

    def add_selection(self, _):
        """Its shape depends on the data, so only nodes that need no shape follow it."""
        x = self.exact_tensor()
        found = self.emit("NonZero", [self.emit("Greater", [x, self.number(1.0)])])
        picked = self.emit("GatherND", [x, self.emit("Transpose", [found])])
        self.side_outputs += [found, self.bounded(picked)]

    def body(self, nodes, inputs=()):
        """A subgraph of (operator, inputs) whose every result is an output."""
        names = [f"b{len(self.nodes)}_{op}" for op, _ in nodes]
        made = [helper.make_node(op, i, [n]) for (op, i), n in zip(nodes, names, strict=True)]
        return helper.make_graph(
            made, names[0], inputs, [helper.make_empty_tensor_value_info(name) for name in names]
        )

    def add_branch(self, x):
        middle = self.number(np.prod(self.input_shapes[0]), np.int64)
        is_large = self.emit("Greater", [self.emit("Size", ["x"]), middle])
        then, otherwise = self.body([("Softmax", [x])]), self.body([("Neg", [x])])
        self.emit("If", [is_large], self.shapes[x], then_branch=then, else_branch=otherwise)

    def add_loop(self, x):
        count, going, state = (f"{name}{len(self.nodes)}" for name in ("count", "going", "state"))
        inputs = [
            helper.make_tensor_value_info(count, TensorProto.INT64, []),
            helper.make_tensor_value_info(going, TensorProto.BOOL, []),
            helper.make_tensor_value_info(state, TensorProto.FLOAT, None),
        ]
        body = self.body([("Identity", [going]), ("Mul", [state, self.bounded(x)])], inputs)
        trips = self.number(self.pick([0, 1, 3]), np.int64)
        self.emit("Loop", [trips, self.number(True, bool), x], self.shapes[x], body=body)

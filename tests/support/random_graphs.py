"""Seeded random models that mix views, maps, reductions, gathers and library calls."""

import numpy as np
from onnx import helper

from harness import build, ints

EXACT = {
    *("Abs", "Concat", "Expand", "Flatten", "Gather", "Max", "MaxPool", "Neg", "Pad", "ReduceMax"),
    *("ReduceMin", "Relu", "Reshape", "Shape", "Slice", "Split", "Tile", "Transpose", "Trilu"),
    *("DequantizeLinear", "QuantizeLinear", "TopK"),
}


class RandomGraph:
    """Grows a graph over one input. It tracks each tensor's shape at every size of that input, so
    the model is valid for all of them."""

    def __init__(self, seed, nodes=14):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        shape = [self.pick([1, 2, 3, 5, 8, 17, 40]) for _ in range(self.pick([2, 3, 3, 4]))]
        shapes = np.array([shape] * 5)
        if self.random.random() < 0.3:
            shapes[:, self.axis(shape)] = (2, 2, 3, 1, 5)
        shapes[:, self.axis(shape)] = (6, 9, 33, 4, 1)
        self.input_shapes = [tuple(each) for each in shapes]
        self.shapes = {"x": shapes}
        # What every provider computes to the last bit, and so may be rounded or compared.
        self.exact = {"x"}
        self.side_outputs = []
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.nodes) < nodes:
            self.pick(moves)(self.pick(list(self.shapes)[-4:]))
        used = {name for node in self.nodes for name in node.input}
        self.outputs = [
            name for name in list(self.shapes)[1:] if name not in used or self.random.random() < 0.1
        ] + self.side_outputs
        # A node that would be too large is dropped, which can leave only helpers at the end.
        self.outputs = self.outputs or self.nodes[-1].output[:1]

    def model(self):
        model = build(self.nodes, self.feeds()[0], self.outputs, self.weights, opset=23)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def feeds(self):
        random = np.random.default_rng(0)
        return [{"x": random.standard_normal(shape, np.float32)} for shape in self.input_shapes]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, shape):
        return int(self.random.integers(np.shape(shape)[-1]))

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = value
        return name

    def weight(self, *shape):
        values = self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) * shape[0] ** 0.5)
        return self.constant(values.astype(np.float32))

    def fixed(self, x, axis):
        """The extent, if it is the same at every input size."""
        extents = self.shapes[x][:, axis]
        return int(extents[0]) if (extents == extents[0]).all() else None

    def emit(self, op, inputs, shapes=None, results=1, **attributes):
        """Without `shapes`, the result is a helper that no later node picks. Further results are
        named as the first with _1, _2 and so on."""
        name = f"v{len(self.nodes)}"
        if shapes is not None and not 0 < shapes.prod(1).min() <= shapes.prod(1).max() < 200_000:
            return inputs[0]
        outputs = [name, *(f"{name}_{i}" for i in range(1, results))]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        if op in EXACT and all(each in self.exact or each in self.weights for each in inputs):
            self.exact.update(outputs)
        if shapes is not None:
            self.shapes[name] = shapes
        return name

    def resized(self, x, axis, extents):
        shapes = self.shapes[x].copy()
        shapes[:, axis] = extents
        return shapes

    def partner(self, x):
        """A tensor that broadcasts against x, and the shapes of the result."""
        a = self.shapes[x]
        fits = [
            (name, np.maximum(a, b))
            for name, b in self.shapes.items()
            if b.shape == a.shape and ((a == b).all(0) | (a == 1).all(0) | (b == 1).all(0)).all()
        ]
        return self.pick(fits)

    def add_unary(self, x):
        self.emit(self.pick(["Relu", "Neg", "Tanh", "Sigmoid", "Erf", "Abs"]), [x], self.shapes[x])

    def add_binary(self, x):
        other, shapes = self.partner(x)
        self.emit(self.pick(["Add", "Sub", "Mul", "Max"]), [x, other], shapes)

    def add_vector(self, x):
        axis, rank = self.axis(self.shapes[x]), self.shapes[x].shape[1]
        vector = self.weight(self.fixed(x, axis) or 1, *[1] * (rank - 1 - axis))
        self.emit(self.pick(["Add", "Mul"]), [x, vector], self.shapes[x])

    def add_where(self, x):
        other, shapes = self.partner(x)
        self.emit("Where", [self.emit("Less", [x, other]), x, other], shapes)

    def add_reduce(self, x):
        axes = sorted({self.axis(self.shapes[x]) for _ in range(self.pick([1, 1, 2]))})
        keep = len(axes) == self.shapes[x].shape[1] or self.random.random() < 0.7
        shapes = self.resized(x, axes, 1) if keep else np.delete(self.shapes[x], axes, 1)
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
        reduced = self.emit(op, [x, self.constant(ints(*axes))], shapes, keepdims=int(keep))
        if keep and self.random.random() < 0.5:
            self.emit("Sub", [x, reduced], self.shapes[x])

    def add_softmax(self, x):
        self.emit("Softmax", [x], self.shapes[x], axis=self.axis(self.shapes[x]))

    def add_transpose(self, x):
        order = self.random.permutation(self.shapes[x].shape[1]).tolist()
        self.emit("Transpose", [x], self.shapes[x][:, order], perm=order)

    def add_merge(self, x):
        axis = self.axis(self.shapes[x])
        parts = [self.shapes[x][:, :axis].prod(1), self.shapes[x][:, axis:].prod(1)]
        self.emit("Flatten", [x], np.stack(parts, 1), axis=axis)

    def add_split_axis(self, x):
        shapes, axis = self.shapes[x], self.axis(self.shapes[x])
        factor = self.pick([f for f in (1, 2, 3, 4, 5) if not (shapes[:, axis] % f).any()])
        if shapes.shape[1] < 5:
            whole = self.emit("Shape", [x], end=axis), self.emit("Shape", [x], start=axis + 1)
            split = self.constant(ints(-1, factor))
            target = self.emit("Concat", [whole[0], split, whole[1]], axis=0)
            result = np.insert(
                self.resized(x, axis, shapes[:, axis] // factor), axis + 1, factor, 1
            )
            self.emit("Reshape", [x, target], result)

    def add_slice(self, x):
        axis = self.axis(self.shapes[x])
        # Exporters write "to the end" as the ends of int32 or int64.
        top = self.pick([999, 2**31 - 1, 2**63 - 1])
        bottom = self.pick([-top, -top - 1])
        forwards = [(1, top, 1), (0, -1, 1), (bottom, top, 2), (0, 3, 1), (0, top, top)]
        start, end, step = self.pick([*forwards, (-1, bottom, -1), (top, bottom, -2)])
        extents = [len(range(n)[start:end:step]) for n in self.shapes[x][:, axis]]
        inputs = [self.constant(ints(value)) for value in (start, end, axis, step)]
        self.emit("Slice", [x, *inputs], self.resized(x, axis, extents))

    def add_reversal(self, x):
        """Of an axis that a node before it has lengthened or shortened."""
        axis = int(np.ptp(self.shapes[x], axis=0).argmax())
        bounds = (-1, self.pick([-(2**63), 1 - 2**63]), axis, -1)
        pads = np.zeros((2, self.shapes[x].shape[1]), np.int64)
        pads[1, axis] = self.pick([-1, 2]) if self.shapes[x][:, axis].min() > 1 else 2
        shapes = self.shapes[x] + pads[1]
        if (changed := self.emit("Pad", [x, self.constant(pads.ravel())], shapes)) != x:
            self.emit("Slice", [changed, *(self.constant(ints(each)) for each in bounds)], shapes)

    def add_concat(self, x):
        axis = self.axis(self.shapes[x])
        fits = [
            name
            for name, shapes in self.shapes.items()
            if shapes.shape == self.shapes[x].shape
            and (self.resized(name, axis, 1) == self.resized(x, axis, 1)).all()
        ]
        parts = [x, *(self.pick(fits) for _ in range(self.pick([1, 2, 4])))]
        extents = sum(self.shapes[part][:, axis] for part in parts)
        self.emit("Concat", parts, self.resized(x, axis, extents), axis=axis)

    def add_pad(self, x):
        pads = self.random.integers(0, 3, (2, self.shapes[x].shape[1]))
        inputs = [x, self.constant(pads.ravel()), self.constant(np.array(0.5, np.float32))]
        self.emit("Pad", inputs, self.shapes[x] + pads.sum(0), mode=self.pick(["constant", "edge"]))

    def add_gather(self, x):
        axis = self.axis(self.shapes[x])
        least = self.shapes[x][:, axis].min()
        indices = self.random.integers(-least, least, self.pick([1, 3, 20]))
        shapes = self.resized(x, axis, len(indices))
        self.emit("Gather", [x, self.constant(indices)], shapes, axis=axis)

    def add_scan(self, x):
        axis = self.constant(np.array(self.axis(self.shapes[x])))
        flags = {"reverse": self.pick([0, 1]), "exclusive": self.pick([0, 1])}
        self.emit("CumSum", [self.emit("Tanh", [x]), axis], self.shapes[x], **flags)

    def add_linear(self, x):
        if depth := self.fixed(x, -1):
            columns = self.pick([1, 7, 16, 70, depth])
            self.emit("MatMul", [x, self.weight(depth, columns)], self.resized(x, -1, columns))

    def add_gram_matrix(self, x):
        rank = self.shapes[x].shape[1]
        if rank > 1:
            order = [*range(rank - 2), rank - 1, rank - 2]
            flipped = self.emit("Transpose", [self.emit("Tanh", [x])], perm=order)
            self.emit("MatMul", [x, flipped], self.resized(x, -1, self.shapes[x][:, -2]))

    def add_conv(self, x):
        spatial = self.shapes[x].shape[1] - 2
        if spatial > 0 and (channels := self.fixed(x, 1)):
            group = self.pick([1, channels])
            filters, side = (
                group * self.pick([1, 1, 3] if group > 1 else [5, 20]),
                self.pick([1, 3]),
            )
            weights = self.weight(filters, channels // group, *[side] * spatial)
            pads = [side // 2] * 2 * spatial
            inputs = [x, weights, self.weight(filters)]
            self.emit("Conv", inputs, self.resized(x, 1, filters), group=group, pads=pads)

    def add_pool(self, x):
        spatial = self.shapes[x].shape[1] - 2
        if spatial > 0:
            shapes = self.resized(x, slice(2, None), (self.shapes[x][:, 2:] + 1) // 2)
            window = {"kernel_shape": [3] * spatial, "strides": [2] * spatial}
            op = self.pick(["MaxPool", "AveragePool"])
            self.emit(op, [x], shapes, pads=[1] * 2 * spatial, **window)

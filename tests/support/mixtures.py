"""MoE and QMoE nodes with seeded weights, and what they stand for."""

import numpy as np

from block_quantized import pack
from harness import normal
from microsoft import microsoft_node

# As onnxruntime-genai's builder writes them for gpt-oss.
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
    "normalize_routing_weights": 1,
}


def for_cuda(codes, bits):
    """[experts, columns, depth] in CUTLASS's layout, as the builder writes it for CUDA."""
    experts, columns, depth = codes.shape
    fields = 8 // bits
    for_mma = np.arange(16 * fields).reshape(-1, 4, 2).transpose(1, 0, 2)
    in_words = for_mma.reshape(4, -1, 2).transpose(0, 2, 1).ravel()
    moved = codes.reshape(-1, 16 * fields)[:, in_words]
    tiles = moved.reshape(-1, 2 * fields, depth // 64, 64).transpose(0, 2, 1, 3)
    return pack(tiles.reshape(-1, 64), bits).reshape(experts, depth, columns // fields)


def _matrices(shape, bits, block, zeros, cuda, dtype, seed):
    """The numbers, and the weights, scales and zero points that hold them."""
    if not bits:
        weights = (normal(*shape, seed=seed) / shape[2] ** 0.5).astype(dtype)
        return weights, weights, None, None
    random = np.random.default_rng(seed)
    codes = random.integers(0, 1 << bits, shape)
    by_block = (*shape[:2], -(-shape[2] // block)) if block else shape[:2]
    scales = (normal(*by_block, seed=seed) * 3 / shape[2] ** 0.5 / (1 << bits)).astype(dtype)
    points = random.integers(0, 1 << bits, by_block) if zeros else np.full(by_block, 1 << bits - 1)

    def spread(x):
        return x.repeat(block, 2)[..., : shape[2]] if block else x[..., None]

    def packed(x):
        return pack(x.reshape(-1, x.shape[-1]), bits).reshape(*x.shape[:-1], -1)

    stored = for_cuda(codes, bits) if cuda else packed(codes)
    numbers = (codes - spread(points)) * spread(scales)
    return numbers, stored, scales, packed(points) if zeros else None


def _activated(gate, linear, given):
    kind = given.get("activation_type", "relu")
    if kind == "swiglu":
        limit, alpha = given.get("swiglu_limit", np.inf), given.get("activation_alpha", 1)
        late = given.get("swiglu_limit_after_activation")
        gate = gate if late else np.minimum(gate, limit)
        gate = np.minimum(gate / (1 + np.exp(-alpha * gate)), limit)
        return gate * (np.clip(linear, -limit, limit) + given.get("activation_beta", 0))
    gelu = gate / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3)))
    relu = np.maximum(gate, 0)
    kinds = {"relu": relu, "relu2": relu**2, "silu": gate / (1 + np.exp(-gate)), "identity": gate}
    return kinds.get(kind, gelu) * linear


def _shares(logits, chosen, given):
    if given.get("use_sparse_mixer"):
        shares = []
        for turn, expert in enumerate(chosen):
            is_near = logits[expert] - logits <= 0.02 * np.maximum(abs(logits), logits[expert])
            is_near[chosen[:turn]] = False
            shares.append(1 / np.exp(logits - logits[expert])[is_near].sum())
        return shares
    powers = np.exp(logits)
    return (
        powers[chosen]
        / (powers[chosen] if given.get("normalize_routing_weights") else powers).sum()
    )


class Mixture:
    """Without `bits` it is a MoE. `separate` gives it the third matmul."""

    def __init__(
        self,
        hidden=64,
        inner=128,
        experts=5,
        bits=0,
        block=32,
        zeros=False,
        cuda=False,
        separate=False,
        dtype="f4",
        constant=True,
        **attributes,
    ):
        self.hidden, self.experts, self.dtype = hidden, experts, dtype
        self.given = given = {"k": 2} | attributes
        self.is_fused = given.get("activation_type", "").endswith("glu") and not separate
        shapes = [(inner * (1 + self.is_fused), hidden), (hidden, inner), (inner, hidden)]
        self.layers, arrays, points = [], [], []
        for seed, shape in enumerate(shapes[: 2 + separate]):
            numbers, *stored, zero = _matrices(
                (experts, *shape), bits, block, zeros, cuda, dtype, seed
            )
            bias = normal(experts, shape[0], seed=seed, dtype=dtype)
            self.layers.append((np.float64(numbers), bias))
            arrays += [*stored[: 1 + bool(bits)], bias]
            points.append(zero)
        arrays += [None] * (9 - len(arrays)) + points if zeros else []
        if bits:
            given |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
        self._weights = {}
        constants = [2 + i for i, each in enumerate(arrays) if each is not None and constant]
        self.model, self._weights = microsoft_node(
            "QMoE" if bits else "MoE",
            [*self.feeds(1).values(), *arrays],
            constants=constants,
            **given,
        )

    def feeds(self, tokens):
        x = normal(1, tokens, self.hidden, dtype=self.dtype)
        return self._weights | {"x0": x, "x1": normal(tokens, self.experts, dtype=self.dtype)}

    def __call__(self, feeds):
        def through(layer, expert, x):
            weights, bias = self.layers[layer]
            return weights[expert] @ x + bias[expert]

        result = np.zeros(feeds["x0"].shape)
        for token, (x, logits) in enumerate(
            zip(feeds["x0"][0], np.float64(feeds["x1"]), strict=True)
        ):
            chosen = np.argsort(-logits, kind="stable")[: self.given["k"]]
            for expert, share in zip(chosen, _shares(logits, chosen, self.given), strict=True):
                gate = through(0, expert, x)
                linear = through(2, expert, x) if len(self.layers) > 2 else 1
                if self.is_fused:
                    is_halved = self.given.get("swiglu_fusion") == 2
                    gate, linear = gate.reshape(2, -1) if is_halved else gate.reshape(-1, 2).T
                result[0, token] += share * through(1, expert, _activated(gate, linear, self.given))
        return [result.astype(self.dtype)]

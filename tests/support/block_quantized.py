"""MatMulNBits nodes with seeded weights."""

import numpy as np

from harness import (
    normal,
)


def pack(fields, bits):
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % (8 // bits))])
    fields = fields.reshape(len(fields), -1, 8 // bits) << bits * np.arange(8 // bits)
    return fields.sum(-1).astype(np.uint8)


def layer(
    depth,
    columns,
    bits=4,
    block=32,
    zeros=None,
    bias=False,
    dtype=np.float32,
    name="",
    level=0,
    scale_type=None,
):
    """A node's text, its weights, and the function that it stands for."""
    rng = np.random.default_rng([depth, columns])
    blocks = -(-depth // block)
    codes = rng.integers(0, 1 << bits, (columns, blocks * block))
    scales = (normal(columns, blocks) / (1 << bits)).astype(scale_type or dtype).astype(dtype)
    points = rng.integers(0, 1 << bits, scales.shape) if zeros else 0 * scales + (1 << bits - 1)
    weights = {"b": pack(codes, bits).reshape(columns, blocks, -1), "s": scales}
    if zeros:
        points = points + 0.25 if zeros == "real" else points
        weights["z"] = points.astype(dtype) if zeros == "real" else pack(points, bits)
    if bias:
        weights["c"] = normal(columns, dtype=dtype)
    matrix = (codes.reshape(columns, blocks, block) - points[..., None]) * scales[..., None]
    matrix = matrix.reshape(columns, -1)[:, :depth]
    inputs = ", ".join(each + name if each in weights else '""' for each in "bszgc")
    text = f"""com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block},
        accuracy_level={level}>
        (x, {inputs})"""
    named = {key + name: value for key, value in weights.items()}
    return text, named, lambda x: (x @ matrix.T + weights.get("c", 0)).astype(dtype)

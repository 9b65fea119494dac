"""Attention as exporters spell it."""

import numpy as np

from harness import (
    ints,
    latest_plan,
    normal,
    parse,
)

HEADS, SIZE = 2, 8
TYPES = {"float": np.float32, "float16": np.float16}
PRODUCT = "s = MatMul(q, k)"
SOFTMAX = "p = Softmax(m)"
MASKED = {
    "added": f"{PRODUCT} t = Mul(s, half) m = Add(padding, t) {SOFTMAX}",
    "added to a scaled query's": f"a = Mul(q, half) s = MatMul(a, k) m = Add(s, padding) {SOFTMAX}",
    "expanded": f"""{PRODUCT} shape = Shape(s) wide = Expand(padding, shape) t = Mul(wide, half)
        m = Add(s, t) {SOFTMAX}""",
    "filled": f"{PRODUCT} hidden = Less(padding, half) m = Where(hidden, three, s) {SOFTMAX}",
    "regrouped": f"""{PRODUCT} shape = Shape(s) t = Add(s, padding) m = Reshape(t, flat)
        w = Softmax(m) p = Reshape(w, shape)""",
}


def attention(weights, type_name):
    """A model in which `weights` makes p from the queries q and the transposed keys k."""
    dtype = TYPES[type_name]
    inputs = ", ".join(f"{type_name}[b, {n}, {HEADS * SIZE}] {x}" for x, n in ("xn", "ym", "zm"))
    return parse(
        f"""({inputs}, {type_name}[b, 1, 1, m] padding) => ({type_name}[b, n, width] out) {{
        xs = Reshape(x, split) q = Transpose<perm = [0, 2, 1, 3]>(xs)
        ys = Reshape(y, split) k = Transpose<perm = [0, 2, 3, 1]>(ys)
        zs = Reshape(z, split) v = Transpose<perm = [0, 2, 1, 3]>(zs)
        keys = Shape<start = 3>(k) rows = Shape<start = 2, end = 3>(q)
        flat = Concat<axis = 0>(last, rows, keys)
        {weights}
        o = MatMul(p, v) back = Transpose<perm = [0, 2, 1, 3]>(o) out = Reshape(back, join) }}""",
        split=ints(0, 0, HEADS, SIZE),
        join=ints(0, 0, HEADS * SIZE),
        last=ints(-1),
        half=dtype(0.5),
        three=dtype(3),
    )


def feeds(type_name, batch=2, rows=5, keys=7):
    shapes = {
        "x": (batch, rows, HEADS * SIZE),
        "y": (batch, keys, HEADS * SIZE),
        "z": (batch, keys, HEADS * SIZE),
        "padding": (batch, 1, 1, keys),
    }
    return {
        name: normal(*shape, seed=seed, dtype=TYPES[type_name])
        for seed, (name, shape) in enumerate(shapes.items())
    }


def kinds(session):
    return [step["name"].split()[0] for step in latest_plan(session)["steps"]]

"""A model that declares a shape which its nodes do not give."""

from harness import (
    parse,
)

# The optimiser inlines the branch, and with it goes the shape that the branch declares.
STALE = parse(
    """(float[n, 2] x) => (float[m, 2] y) <bool go = {1}> {
        h = If(go) <then_branch = t () => (float[1, 2] a) { a = Relu(x) },
                    else_branch = e () => (float[1, 2] b) { b = Neg(x) }>
        y = Abs(h)
    }"""
)

"""RNN, GRU and LSTM nodes with seeded weights."""

import numpy as np

from harness import normal, one_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def network(op, steps=4, batch=3, hidden=5, lengths=None, full=True, dtype="f4", **attributes):
    """A model with constant weights, and its feeds. `full` adds every optional input."""
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * hidden
    arrays = [normal(steps, batch, 6), normal(ways, width, 6) / 2, normal(ways, width, hidden) / 2]
    if full:
        arrays += [normal(ways, 2 * width), None, normal(ways, batch, hidden)]
        arrays += [normal(ways, batch, hidden, seed=1), normal(ways, 3 * hidden)] * (op == "LSTM")
    arrays = [None if each is None else each.astype(dtype) for each in arrays]
    if lengths:
        arrays[4] = np.int32(lengths)
    constants = [1, 2, 3] if full else [1, 2]
    return one_node(op, arrays, 22, constants, 2 + (op == "LSTM"), hidden_size=hidden, **attributes)
